# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Hand a video that one backend cannot read rightly to the planned CPU decoder."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress

import torch

from vllm.logger import init_logger

from ..loading.fallbacks import BackendRefusal, Fallback, FallbackReason
from ..loading.stages import note_fallback
from ..sources.byte_source import ByteSource, Content
from .errors import IndexMismatchError, InvalidVideoError
from .job import Sampler
from .outlines.groups import OutlineError
from .outlines.outline import Outline
from .outlines.shared_index import index_of, scanned_index
from .planning.index import VideoIndex
from .pyav import decode_on_cpu
from .result import DecodedVideo

logger = init_logger(__name__)


def decode_or_fall_back(
    backend: str,
    data: Content,
    sampler: Sampler,
    decode: Callable[[VideoIndex], DecodedVideo],
    fallback: bool = True,
    index: VideoIndex | IndexMismatchError | None = None,
    turn: AbstractContextManager[None] | None = None,
) -> DecodedVideo:
    """Call `decode` with the index. If it refuses, say so and use the CPU.

    `turn` is held for indexing and for `decode`, but not for the CPU. A file that is
    read in parts takes none, as others would wait for its reads.
    """
    turn = None if isinstance(data, ByteSource) else turn
    try:
        with nullcontext() if turn is None else turn:
            index = index or index_of(data)
            if isinstance(index, Outline):
                with suppress(OutlineError):
                    return decode(index)
                index = scanned_index(index)
            if isinstance(index, VideoIndex):
                return decode(index)
        cause, reason = f"a stream where {index}", FallbackReason.STREAM
    except BackendRefusal as refusal:
        cause, reason = str(refusal), refusal.reason
    except IndexMismatchError as mismatch:
        cause, reason = f"a stream where {mismatch}", FallbackReason.STREAM
    except torch.OutOfMemoryError:
        if not fallback:
            raise  # The server's fault, not the file's.
        cause, reason = "a video while the GPU is out of memory", FallbackReason.MEMORY

    if not fallback:
        raise InvalidVideoError(f"{backend} cannot take {cause}, and fallback is off")
    logger.warning_once("%s cannot take %s. Such videos go to pyav.", backend, cause)
    note_fallback(backend, cause)
    video = decode_on_cpu(data, sampler, index)
    video.fell_back = Fallback(backend, cause, reason)
    return video
