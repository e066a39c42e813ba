# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A clip's way to NVDEC, whichever library drives the decoders."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from vllm.multimodal import gpu_ipc_memory
from vllm.multimodal.gpu import decoder_memory
from vllm.multimodal.gpu.decoder_memory import default_hw_decoders, running_decoders
from vllm.multimodal.gpu.device import decode_device
from vllm.multimodal.gpu.streams import on_own_stream
from vllm.multimodal.loading.stages import note_backend
from vllm.multimodal.prepare.stream_format import StreamFormat

from ..base import VideoTargetMetadata
from ..fallback import decode_or_fall_back
from ..job import Job, make_sampler
from ..planning.index import VideoIndex
from ..result import DecodedVideo
from .checks import check_card, check_stream
from .clip import DecoderChoice, NvdecClip, PacketDecoder, unused_bytes
from .colours import with_picture_colours
from .pool import DecoderPool
from .trial import TRIAL_BYTES, trial_format

# Torch takes this for the highest. A decoder waits for each picture's small kernels,
# so they should not queue behind the engine's.
_PRIORITY = -100

_pool: DecoderPool | None = None
_pool_lock = threading.Lock()


@dataclass(frozen=True)
class Library:
    """One way to drive NVDEC."""

    backend: str
    load: Callable[[], object]
    """Raises if the library cannot work here."""
    choose: Callable[[Job, int], DecoderChoice]
    """Takes a slot's bytes too. Raises `BackendRefusal` for a clip that it cannot."""
    build: Callable[[StreamFormat, torch.cuda.Stream, Any], PacketDecoder]
    """Takes a choice's key, or None for a decoder of this format alone."""


def _new_pool(size: int, slot_bytes: int, most: int) -> DecoderPool:
    spare_bytes = partial(unused_bytes, decode_device())
    return DecoderPool(size, slot_bytes, max(most, size), spare_bytes)


def _get_pool(hw_decoders: int | None, slot_bytes: int) -> DecoderPool:
    global _pool
    with _pool_lock:
        if _pool is None:
            processes = gpu_ipc_memory.get_api_process_count()
            size = hw_decoders or default_hw_decoders(processes)
            _pool = _new_pool(size, slot_bytes, hw_decoders or running_decoders())
        if hw_decoders not in (None, _pool.size):
            raise RuntimeError(
                f"PyNvVideoCodec decoder count is already configured as {_pool.size}, "
                f"got {hw_decoders}"
            )
        return _pool


def keep_decoders_in(slots: int) -> None:
    """Give this process's decoders the memory of `slots`, in place of the usual."""
    global _pool
    with _pool_lock:
        _pool = _new_pool(slots, decoder_memory.slot_bytes(), running_decoders())


def trim_decoders() -> None:
    """Call it after leasing memory for other work, as idle decoders may lie there."""
    if _pool is not None:
        _pool.trim()


@contextmanager
def _trial_decoder(
    library: Library, format_: StreamFormat, pool: DecoderPool
) -> Iterator[PacketDecoder]:
    """A decoder in the pool's memory, which is too small to be worth keeping."""
    slot, device = pool.borrow("a trial", TRIAL_BYTES), decode_device()
    try:
        pool.trim(is_building=True)
        slot.stream = slot.stream or torch.cuda.Stream(device, priority=_PRIORITY)
        with on_own_stream(device, slot.stream):
            yield library.build(trial_format(format_), slot.stream, None)
    finally:
        pool.give_back(slot)


def choose_decoder(library: Library, job: Job, pool: DecoderPool) -> DecoderChoice:
    choice, format_ = library.choose(job, pool.slot_bytes), job.index.format
    lend = partial(_trial_decoder, library, format_, pool)
    pool.trials[library.backend].require(format_, lend)
    return choice


def decode_with(
    library: Library,
    loader_cls: Any,
    data: bytes,
    target: VideoTargetMetadata,
    sampling_kwargs: dict[str, Any],
    *,
    hw_decoders: int | None = None,
    max_width: int | None = None,
    max_height: int | None = None,
    keyframe_sampling: str | None = None,
    fallback: bool = True,
) -> DecodedVideo:
    sampler = make_sampler(loader_cls, target, sampling_kwargs, keyframe_sampling)
    note_backend(library.backend)
    library.load()
    slot_bytes = decoder_memory.slot_bytes(max_width, max_height)
    max_size = (max_width, max_height) if max_width and max_height else None

    # Making the pool asks the card, whose lack of memory falls back like any other.
    @contextmanager
    def in_line() -> Iterator[None]:
        with _get_pool(hw_decoders, slot_bytes).in_line():
            yield

    def decode(index: VideoIndex) -> DecodedVideo:
        pool = _get_pool(hw_decoders, slot_bytes)
        check_stream(index)
        check_card(index.format, max_size)
        job = Job(with_picture_colours(index), sampler, on_gpu=True)
        choice, device = choose_decoder(library, job, pool), decode_device()

        def build(format_: StreamFormat, stream: torch.cuda.Stream) -> PacketDecoder:
            return library.build(format_, stream, choice.key)

        clip = NvdecClip(job, pool, build, device, choice=choice, priority=_PRIORITY)
        return job.result(clip.decode(), library.backend)

    return decode_or_fall_back(
        library.backend, data, sampler, decode, fallback, turn=in_line()
    )
