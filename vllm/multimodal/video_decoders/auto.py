# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""`backend: auto`: NVDEC where a GPU and a memory budget exist, else the CPU."""

from typing import Any

from vllm.logger import init_logger
from vllm.multimodal import gpu_ipc_memory
from vllm.platforms import current_platform

from ..gpu.nvdec_card import may_have_nvdec
from .base import VideoTargetMetadata
from .job import make_sampler
from .pyav import decode_on_cpu
from .pynvvideocodec import validate_nvdec_options
from .result import DecodedVideo

logger = init_logger(__name__)


def _uses_gpu() -> bool:
    if not current_platform.is_cuda():
        return False
    if gpu_ipc_memory.get_mm_gpu_ipc_pool() is None:
        logger.warning_once("Decoding video on the CPU: --mm-ipc-gpu-memory-gb is 0.")
        return False
    if not may_have_nvdec():
        logger.warning_once(
            "Decoding video on the CPU: the driver finds no NVDEC. In a "
            "container, NVIDIA_DRIVER_CAPABILITIES must include 'video'."
        )
        return False
    return True


def decode_auto(
    loader_cls: Any,
    data: bytes,
    target: VideoTargetMetadata,
    sampling_kwargs: dict[str, Any],
    **options: Any,
) -> DecodedVideo:
    if _uses_gpu():
        from .nvdec_driver import decode_nvdec

        return decode_nvdec(loader_cls, data, target, sampling_kwargs, **options)
    validate_nvdec_options(options)
    keyframe_sampling = options.get("keyframe_sampling")
    sampler = make_sampler(loader_cls, target, sampling_kwargs, keyframe_sampling)
    return decode_on_cpu(data, sampler)
