# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The planned NVDEC backend."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, cast

import torch

from vllm.multimodal import gpu_ipc_memory
from vllm.multimodal.gpu import decoder_memory
from vllm.multimodal.gpu.decoder_memory import default_hw_decoders
from vllm.multimodal.gpu.device import decode_device
from vllm.multimodal.gpu.nvdec_card import load_nvdec
from vllm.multimodal.gpu.streams import on_own_stream
from vllm.multimodal.loading.fallbacks import BackendRefusal
from vllm.multimodal.loading.stages import note_backend
from vllm.multimodal.prepare.stream_format import StreamFormat

from ..base import PYNVVIDEOCODEC_VIDEO_BACKEND, VideoTargetMetadata
from ..fallback import decode_or_fall_back
from ..job import Job, make_sampler
from ..planning.index import VideoIndex
from ..pyav import decode_on_cpu
from ..result import DecodedVideo
from .capacity import Capacity
from .checks import LAYOUTS, MPEG_CODECS, card_takes, check_card, check_stream
from .clip import DecoderChoice, NvdecClip, payloads_of, unused_bytes
from .colours import with_picture_colours
from .decoder import NvDecoder
from .mpeg import check_mpeg_job
from .parser import read_sequence
from .pool import DecoderPool

# Torch takes this for the highest. A decoder waits for each picture's small kernels,
# so they should not queue behind the engine's.
_PRIORITY = -100

_pool: DecoderPool | None = None
_pool_lock = threading.Lock()


def _get_pool(hw_decoders: int | None, slot_bytes: int) -> DecoderPool:
    global _pool
    with _pool_lock:
        if _pool is None:
            processes = gpu_ipc_memory.get_api_process_count()
            size = hw_decoders or default_hw_decoders(processes)
            # With one decoder to an engine, engines wait for the CPU and for the fit.
            # Several processes have more between them, and would only spend more CPU.
            most = 2 * size if hw_decoders is None and processes == 1 else size
            spare_bytes = partial(unused_bytes, decode_device())
            _pool = DecoderPool(size, slot_bytes, most, spare_bytes)
        if hw_decoders not in (None, _pool.size):
            raise RuntimeError(
                f"PyNvVideoCodec decoder count is already configured as {_pool.size}, "
                f"got {hw_decoders}"
            )
        return _pool


def trim_decoders() -> None:
    """Call it after leasing memory for other work, as idle decoders may lie there."""
    if _pool is not None:
        _pool.trim()


def _need_of(job: Job) -> Capacity:
    """What NVDEC says that the clip needs, if it reads the header as the index did."""
    format_ = job.index.format
    if format_.codec in MPEG_CODECS:
        check_mpeg_job(job)
    _, keyframe = next(payloads_of(job, job.runs[0]))
    sequence = read_sequence(format_.codec, keyframe)
    need = sequence.need
    # The index has the size of an AV1 sequence's largest picture. NVDEC goes by the
    # first picture, and by the size that it asks to be shown at.
    whole = (0, 0, format_.width, format_.height)
    is_resized = format_.codec == "av1" and sequence.area != whole
    if is_resized or (need.chroma, need.bit_depth) != LAYOUTS[format_.pix_fmt]:
        raise BackendRefusal("a sequence header that NVDEC reads in another way")
    return need


@contextmanager
def _trial_decoder(
    format_: StreamFormat, pool: DecoderPool, keyframe: bytes
) -> Iterator[NvDecoder]:
    """A decoder in the pool's memory, which is too small to be worth keeping."""
    need, device = read_sequence(format_.codec, keyframe).need, decode_device()
    slot = pool.borrow("a trial", need.num_bytes)
    try:
        slot.stream = slot.stream or torch.cuda.Stream(device, priority=_PRIORITY)
        with on_own_stream(device, slot.stream):
            yield (decoder := NvDecoder(format_, slot.stream))
            decoder.close()
    finally:
        pool.give_back(slot)


def choose_decoder(job: Job, pool: DecoderPool) -> DecoderChoice:
    need, format_ = _need_of(job), job.index.format
    pool.trials.require(format_, partial(_trial_decoder, format_, pool))
    capacity = need.with_headroom(pool.slot_bytes, card_takes)
    return DecoderChoice(need, capacity, capacity.num_bytes)


def decode_nvdec(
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
    use_gpu: bool = True,
) -> DecodedVideo:
    """Decode on NVDEC. Without `use_gpu`, check the options and decode on the CPU."""
    if not isinstance(fallback, bool):
        raise ValueError("fallback must be true or false")
    sampler = make_sampler(loader_cls, target, sampling_kwargs, keyframe_sampling)
    if not use_gpu:
        return decode_on_cpu(data, sampler)

    note_backend(PYNVVIDEOCODEC_VIDEO_BACKEND)
    load_nvdec()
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
        choice, device = choose_decoder(job, pool), decode_device()
        build = partial(NvDecoder, capacity=cast(Capacity, choice.key))
        clip = NvdecClip(job, pool, build, device, choice=choice, priority=_PRIORITY)
        return job.result(clip.decode(), PYNVVIDEOCODEC_VIDEO_BACKEND)

    return decode_or_fall_back(
        PYNVVIDEOCODEC_VIDEO_BACKEND,
        data,
        sampler,
        decode,
        fallback,
        turn=in_line(),
    )
