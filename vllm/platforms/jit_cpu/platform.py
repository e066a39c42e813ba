# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The CPU platform of a build that was made for GPUs."""

import os
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING

import torch

from vllm import envs
from vllm.logger import init_logger
from vllm.platforms.cpu import CpuPlatform
from vllm.utils.cpu_resource_utils import get_memory_node_info
from vllm.utils.mem_constants import GiB_bytes

if TYPE_CHECKING:
    from vllm.config import VllmConfig
    from vllm.engine.arg_utils import EngineArgs

logger = init_logger(__name__)

_NVIDIA_VENDOR = "0x10de"
_DISPLAY_CLASS = "0x03"


def sign_of_a_gpu(root: Path = Path("/")) -> Path | None:
    """A file which shows that the machine has an NVIDIA GPU, usable or not.

    The PCI bus lists a card that has no driver, and lists it in a container too.
    """
    for device in sorted(root.glob("sys/bus/pci/devices/*")):
        vendor, kind = ((device / name).read_text() for name in ("vendor", "class"))
        if vendor.startswith(_NVIDIA_VENDOR) and kind.startswith(_DISPLAY_CLASS):
            return device
    driver = ("proc/driver/nvidia", "dev/nvidiactl", "usr/lib/wsl/lib/libcuda.so.1")
    return next((root / name for name in driver if (root / name).exists()), None)


def _kv_cache_bytes(config: "VllmConfig") -> int:
    """Room for the longest request and some short ones, within half of what is free."""
    model, parallel = config.model_config, config.parallel_config
    assert isinstance(model.dtype, torch.dtype)
    heads = model.get_num_layers(parallel) * model.get_num_kv_heads(parallel)
    per_token = 2 * heads * model.get_head_size() * model.dtype.itemsize
    wanted = per_token * model.max_model_len + GiB_bytes // 2
    return min(wanted, get_memory_node_info().available_memory // 2)


class JitCpuPlatform(CpuPlatform):
    """It compiles the kernels when the first engine starts, and never before.

    Its defaults suit a machine that also does other work, where `CpuPlatform` would
    take most of the memory and bind a thread to each core.
    """

    @classmethod
    def import_kernels(cls) -> None:
        # Here, because it imports modules that ask for the current platform.
        from .kernels import CpuKernels

        if cls.has_standalone_kernels():
            return
        if (library := CpuKernels.of_this_install().library).exists():
            torch.ops.load_library(library)

    @classmethod
    def prepare_engine(cls, args: "EngineArgs | Namespace | None" = None) -> None:
        from .kernels import CpuKernels

        if envs.VLLM_TARGET_DEVICE != "cpu":
            if sign := sign_of_a_gpu():
                raise RuntimeError(
                    f"This machine has an NVIDIA GPU ({sign}), but vLLM cannot reach "
                    "it. Check that `nvidia-smi` works here; a container needs "
                    "`--gpus all`. To run on the CPU, set VLLM_TARGET_DEVICE=cpu."
                )
            logger.warning_once("This machine has no GPU, so models run on its CPU.")
        CpuKernels.of_this_install().build()
        cls.import_kernels()
        os.environ.setdefault("VLLM_CPU_OMP_THREADS_BIND", "nobind")
        # With AVX2, torch multiplies 16-bit floats several times more slowly.
        if args is not None and args.dtype == "auto":
            args.dtype = "float32"

    @classmethod
    def apply_config_platform_defaults(cls, vllm_config: "VllmConfig") -> None:
        from vllm.config import CompilationMode
        from vllm.config.utils import is_runtime_default

        # torch.compile would take minutes at each first start.
        if is_runtime_default(vllm_config.compilation_config.mode):
            vllm_config.compilation_config.mode = CompilationMode.NONE
            vllm_config.kernel_config.enable_jit_warmup = False
        cache = vllm_config.cache_config
        is_sized = cache.kv_cache_memory_bytes or cache.gpu_memory_utilization
        if vllm_config.model_config is not None and not is_sized:
            cache.kv_cache_memory_bytes = _kv_cache_bytes(vllm_config)
