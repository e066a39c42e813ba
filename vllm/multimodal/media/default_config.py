# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Tell from a server's options whether it should decode on the GPU by default."""

import os
from typing import TYPE_CHECKING

from vllm import envs
from vllm.logger import init_logger
from vllm.platforms import current_platform
from vllm.usage.usage_lib import UsageContext

from ..gpu.placement import count_decode_gpus
from .default_decoder import default_decoder

if TYPE_CHECKING:
    from vllm.config import VllmConfig

logger = init_logger(__name__)


def _names_no_decoder(config: "VllmConfig") -> bool:
    mm_config = config.model_config.get_multimodal_config()
    video = mm_config.media_io_kwargs.get("video", {})
    loader = video.get("video_backend") or envs.VLLM_VIDEO_LOADER_BACKEND
    return (
        envs.VLLM_MEDIA_CONNECTOR == "http"
        and default_decoder(loader, video) is not None
        and "image_backend" not in mm_config.media_io_kwargs.get("image", {})
        and mm_config.get_mm_processor_device_type() in (None, "cpu")
    )


def _has_its_engines_here(config: "VllmConfig") -> bool:
    """Whether the API processes are ours, and share a machine with every engine."""
    parallel, ec_config = config.parallel_config, config.ec_transfer_config
    return (
        parallel.distributed_executor_backend in ("uni", "mp")
        and parallel.nnodes == 1
        and parallel.data_parallel_backend != "ray"
        and parallel.data_parallel_size_local == parallel.data_parallel_size
        and not parallel.enable_elastic_ep
        and not (ec_config is not None and ec_config.is_encode_only)
        and envs.VLLM_USE_RUST_FRONTEND is False
    )


def _obstacle(config: "VllmConfig") -> str | None:
    if not current_platform.is_cuda():
        return "there is no NVIDIA GPU"
    if not _has_its_engines_here(config):
        return "the server has no local engine of its own"
    if config.model_config.enable_sleep_mode:
        return "a sleeping server must give up the whole GPU"
    if config.cache_config.num_gpu_blocks_override is not None:
        return "--num-gpu-blocks-override fixes the KV cache's size"
    return None


def offer_gpu_default(
    config: "VllmConfig", usage: UsageContext | None, may_choose_transport: bool
) -> None:
    """Call it for a server that was given no `--mm-ipc-gpu-memory-gb`.

    The engine then decides. Every process of a server comes to the same offer.
    """
    model = config.model_config
    if not (model.supports_multimodal_inputs and _names_no_decoder(config)):
        return
    if cause := _obstacle(config):
        logger.info_once("Decoding media on the CPU, as %s.", cause)
        return
    mm_config, parallel = model.get_multimodal_config(), config.parallel_config
    # A program that starts CUDA can no longer fork, so it should have a use for it.
    is_offline = usage is UsageContext.LLM_CLASS
    mm_config.mm_gpu_default = "on_first_use" if is_offline else "at_start"
    mm_config.mm_decode_gpu_count = count_decode_gpus(parallel)
    if (
        (may_choose_transport or mm_config.mm_tensor_ipc == "torch_shm")
        and os.getenv("VLLM_WORKER_MULTIPROC_METHOD") == "spawn"
        and parallel.world_size_across_dp == 1
        and parallel.distributed_executor_backend == "uni"
        and mm_config.get_mm_processor_device_type() is None
    ):
        mm_config.mm_tensor_ipc, mm_config.mm_has_default_arena = "torch_shm", True
