# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""`backend: torchcodec`: the index decides, on either device."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from vllm.multimodal.prepare.packed_frames import PackedFrames

from ..base import VideoTargetMetadata
from ..fallback import decode_or_fall_back
from ..job import make_sampler
from ..result import DecodedVideo
from .torchcodec_cpu import decode_torchcodec_cpu


def decode_torchcodec_indexed(
    loader_cls: Any,
    data: bytes,
    target: VideoTargetMetadata,
    sampling_kwargs: dict[str, Any],
    make_decoder: Callable[[bytes], Any],
    device: str,
) -> DecodedVideo:
    sampler = make_sampler(loader_cls, target, sampling_kwargs)
    on_gpu = torch.device(device).type == "cuda"
    if on_gpu:
        from .torchcodec_cuda import decode_torchcodec_cuda, to_processor_device

        decode = partial(
            decode_torchcodec_cuda, sampler=sampler, device=torch.device(device)
        )
    else:
        decode = partial(
            decode_torchcodec_cpu, sampler=sampler, make_decoder=make_decoder
        )
    video = decode_or_fall_back("torchcodec", data, sampler, decode)
    if isinstance(video.frames, PackedFrames):
        return video
    # This backend returns tensors, whichever decoder it used.
    frames = torch.as_tensor(video.frames)
    if on_gpu and video.fell_back:
        frames = to_processor_device(frames, torch.device(device))
    return video.with_frames(frames)
