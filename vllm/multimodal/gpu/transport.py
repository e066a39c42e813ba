# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Decide from the configuration whether decoded items stay on the GPU."""

from typing import TYPE_CHECKING

from vllm.logger import init_logger
from vllm.platforms import current_platform

if TYPE_CHECKING:
    from vllm.config import VllmConfig

logger = init_logger(__name__)


def _shares_gpu_with_decoders(config: "VllmConfig") -> bool:
    """Whether this is an ordinary instance that asks for frames on its GPU."""
    mm_config = config.model_config.multimodal_config
    ec_config = config.ec_transfer_config
    return (
        mm_config is not None
        and mm_config.mm_tensor_ipc == "torch_shm"
        and mm_config.mm_ipc_gpu_memory_gb != 0
        and current_platform.is_cuda()
        and mm_config.decodes_on_gpu()
        and not (ec_config is not None and ec_config.is_encode_only)
    )


def resolve_frame_transport(config: "VllmConfig") -> None:
    """Settle what `torch_shm` and a GPU processor mean for this instance."""
    mm_config = config.model_config.get_multimodal_config()
    if mm_config.mm_tensor_ipc != "torch_shm":
        return
    is_shared = _shares_gpu_with_decoders(config)
    if is_shared and mm_config.get_mm_processor_device_type() == "cuda":
        # Only leased work may share the GPU. The rest of the processor stays off it.
        kwargs = dict(mm_config.mm_processor_kwargs or {})
        del kwargs["device"]
        mm_config.mm_processor_kwargs = kwargs
    if config.parallel_config.world_size_across_dp > 1:
        logger.warning_once("With several GPUs, frames go through the host.")
        mm_config.mm_tensor_ipc = "direct_rpc"


def keeps_frames_on_gpu(config: "VllmConfig") -> bool:
    """Whether each API process has an arena. The rest read `mm_has_frame_arena`."""
    if not _shares_gpu_with_decoders(config):
        return False
    mm_config = config.model_config.get_multimodal_config()
    # Any other executor would copy the tensors on to its worker process.
    is_one_process = config.parallel_config.distributed_executor_backend == "uni"
    return is_one_process and mm_config.get_mm_processor_device_type() != "cpu"
