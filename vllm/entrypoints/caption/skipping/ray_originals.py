# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Give all the engines of a Ray cluster one list of originals."""

from collections.abc import Awaitable
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ..job import CaptionError
from ..job.skips import DUPLICATE, Match, Piece
from ..job.spec import CaptionJob
from .originals import OriginalStore

_PIECES_PER_CALL = 4096
# Each duplicate of a piece that is in flight holds a call.
_MOST_CALLS = 1 << 16


async def _answer(call: Awaitable[Any]) -> Any:
    try:
        return await call
    except ray.exceptions.RayError as error:
        raise CaptionError(f"Ray has lost the list of originals: {error}") from None


@dataclass(frozen=True)
class _RemoteOriginals:
    actor: Any

    async def claim(self, piece: Piece) -> Match | None:
        return await _answer(self.actor.claim.remote(piece))

    async def settle(self, id_: str, is_captioned: bool) -> None:
        await _answer(self.actor.settle.remote(id_, is_captioned))

    async def is_captioned(self, id_: str) -> bool:
        return await _answer(self.actor.is_captioned.remote(id_))


async def with_shared_originals(job: CaptionJob) -> CaptionJob:
    """The same job, with its originals in an actor that lasts as long as the driver."""
    if job.skips is None or DUPLICATE not in job.skips.thresholds:
        return job
    here = ray.get_runtime_context().get_node_id()
    actor: Any = (
        ray.remote(OriginalStore)
        .options(
            num_cpus=0,
            max_concurrency=_MOST_CALLS,
            scheduling_strategy=NodeAffinitySchedulingStrategy(here, soft=True),
        )
        .remote(job.skips.thresholds[DUPLICATE])
    )
    if isinstance(job.originals, OriginalStore):
        pieces = job.originals.pieces()
        while some := list(islice(pieces, _PIECES_PER_CALL)):
            await _answer(actor.add.remote(some))
    return replace(job, originals=_RemoteOriginals(actor))
