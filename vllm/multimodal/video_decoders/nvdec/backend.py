# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The planned NVDEC backend, on PyNvVideoCodec."""

import threading
from typing import Any

from vllm.multimodal import gpu_ipc_memory
from vllm.multimodal.loading.stages import note_backend

from ..base import PYNVVIDEOCODEC_VIDEO_BACKEND, DecodedVideo, VideoTargetMetadata
from ..fallback import decode_or_fall_back
from ..job import Job, make_sampler
from ..planning.index import VideoIndex
from ..pyav import decode_on_cpu
from ..pynvvideocodec import (
    get_pynvvideocodec_decoder_gpu_memory_bytes,
    validate_pynvvideocodec_hw_decoders,
    validate_pynvvideocodec_max_dimensions,
)
from .caps import (
    check_card,
    check_format,
    decode_device,
    default_hw_decoders,
    load_nvdec,
)
from .clip import NvdecClip, pinned_frames
from .colours import with_picture_colours
from .decoder import NvDecoder
from .pool import DecoderPool

_pool: DecoderPool | None = None
_pool_lock = threading.Lock()


def _get_pool(hw_decoders: int | None, slot_bytes: int) -> DecoderPool:
    global _pool
    with _pool_lock:
        if _pool is None:
            processes = gpu_ipc_memory.get_api_process_count()
            _pool = DecoderPool(
                hw_decoders or default_hw_decoders(processes), slot_bytes
            )
        if hw_decoders not in (None, _pool.size):
            raise RuntimeError(
                f"PyNvVideoCodec decoder count is already configured as {_pool.size}, "
                f"got {hw_decoders}"
            )
        return _pool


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
    if hw_decoders is not None:
        validate_pynvvideocodec_hw_decoders(hw_decoders)
    validate_pynvvideocodec_max_dimensions(max_width, max_height)
    if not isinstance(fallback, bool):
        raise ValueError("fallback must be true or false")
    sampler = make_sampler(loader_cls, target, sampling_kwargs, keyframe_sampling)
    if not use_gpu:
        return decode_on_cpu(data, sampler)

    note_backend(PYNVVIDEOCODEC_VIDEO_BACKEND)
    load_nvdec()
    slot_bytes = get_pynvvideocodec_decoder_gpu_memory_bytes(max_width, max_height)
    pool = _get_pool(hw_decoders, slot_bytes)
    max_size = (max_width, max_height) if max_width and max_height else None

    def decode(index: VideoIndex) -> DecodedVideo:
        check_format(index)
        check_card(index.format, max_size)
        job = Job(with_picture_colours(index), sampler)
        frames = pinned_frames(job.shape, decode_device())
        NvdecClip(job, pool, NvDecoder, decode_device(), frames).decode()
        return job.result(frames.numpy(), PYNVVIDEOCODEC_VIDEO_BACKEND)

    return decode_or_fall_back(
        PYNVVIDEOCODEC_VIDEO_BACKEND,
        data,
        sampler,
        decode,
        fallback,
        turn=pool.in_line(),
    )
