# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""`backend: auto`: NVDEC where a GPU and a memory budget exist, else the CPU."""

from typing import Any

from vllm.logger import init_logger
from vllm.multimodal import gpu_ipc_memory
from vllm.platforms import current_platform

from ..gpu.nvdec_card import may_have_nvdec
from .pynvvideocodec import decode_pynvvideocodec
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
            "Decoding video on the CPU: PyNvVideoCodec finds no NVDEC. In a "
            "container, NVIDIA_DRIVER_CAPABILITIES must include 'video'."
        )
        return False
    return True


def decode_auto(*args: Any, **options: Any) -> DecodedVideo:
    return decode_pynvvideocodec(*args, **options, use_gpu=_uses_gpu())
