# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Choose some of the clips: a job array's share, or a few to try."""

import hashlib
import heapq
from collections.abc import Iterable, Iterator

from ..job.clip import Clip
from ..job.credentials import without_credentials


def _lot(name: str, salt: str) -> int:
    """A random number that only the name decides, so lists may grow or be reordered."""
    text = f"{salt} {without_credentials(name)}".encode(errors="replace")
    return int.from_bytes(hashlib.blake2s(text, digest_size=8).digest())


def in_shard(clips: Iterable[Clip], number: int, count: int) -> Iterator[Clip]:
    """The clips of one share. A recording's ranges stay together."""
    return (c for c in clips if _lot(c.source_id or c.id, "shard") % count == number)


def a_few(clips: Iterable[Clip], count: int, seed: int) -> list[Clip]:
    """A random sample, which any larger one with the same seed holds."""
    return heapq.nsmallest(count, clips, lambda clip: _lot(clip.id, str(seed)))
