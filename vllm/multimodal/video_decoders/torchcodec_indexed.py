# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""`backend: torchcodec`: the index decides, on either device."""

from functools import partial
from typing import Any

import torch

from ..prepare.packed_frames import PackedFrames
from .base import DecodedVideo, VideoTargetMetadata
from .cpu.torchcodec import decode_torchcodec_cpu
from .fallback import decode_or_fall_back
from .job import make_sampler
from .torchcodec import TorchCodecVideoBackendMixin


def decode_torchcodec_indexed(
    loader_cls: Any,
    data: bytes,
    target: VideoTargetMetadata,
    sampling_kwargs: dict[str, Any],
    num_ffmpeg_threads: int,
    seek_mode: str,
    device: str,
) -> DecodedVideo:
    TorchCodecVideoBackendMixin.check_device(device)
    if seek_mode not in ("exact", "approximate"):
        raise ValueError("seek_mode must be 'exact' or 'approximate'")
    sampler = make_sampler(loader_cls, target, sampling_kwargs)
    on_gpu = torch.device(device).type == "cuda"
    if on_gpu:
        from .torchcodec_cuda import decode_torchcodec_cuda, to_processor_device

        decode = partial(
            decode_torchcodec_cuda, sampler=sampler, device=torch.device(device)
        )
    else:
        decode = partial(
            decode_torchcodec_cpu,
            sampler=sampler,
            num_ffmpeg_threads=num_ffmpeg_threads,
            seek_mode=seek_mode,
        )
    video = decode_or_fall_back("torchcodec", data, sampler, decode)
    if isinstance(video.frames, PackedFrames):
        return video
    # This backend returns tensors, whichever decoder it used.
    frames = torch.as_tensor(video.frames)
    if on_gpu and video.fell_back:
        frames = to_processor_device(frames, torch.device(device))
    return video.with_frames(frames)
