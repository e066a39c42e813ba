# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The `vllm serve` options with which a machine captions video untuned."""

import math
import os
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

ServeOptions = dict[str, Any]
"""Parsed `vllm serve` options, by attribute name. The rest keep their defaults."""

_GPU_MODEL = "Qwen/Qwen3-VL-2B-Instruct"
_CPU_MODEL = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"


def _gpu(number: int, name: str) -> tuple[str, int]:
    """The UUID and the memory of a visible GPU, which the user has called `name`.

    vLLM's platform would tell those of a MIG instance's whole card.
    """
    from vllm.platforms import current_platform as platform
    from vllm.platforms.cuda import pynvml as nvml

    nvml.nvmlInit()
    try:
        if name.startswith("MIG-"):
            handle = nvml.nvmlDeviceGetHandleByUUID(name)
            return name, nvml.nvmlDeviceGetMemoryInfo(handle).total
        card = nvml.nvmlDeviceGetHandleByUUID(uuid := platform.get_device_uuid(number))
        # A card that is split stands for its first instance, as in a container.
        with suppress(nvml.NVMLError):
            is_split = nvml.nvmlDeviceGetMigMode(card)[0] == nvml.NVML_DEVICE_MIG_ENABLE
            for at in range(is_split and nvml.nvmlDeviceGetMaxMigDeviceCount(card)):
                with suppress(nvml.NVMLError):
                    handle = nvml.nvmlDeviceGetMigDeviceHandleByIndex(card, at)
                    size = nvml.nvmlDeviceGetMemoryInfo(handle).total
                    return nvml.nvmlDeviceGetUUID(handle), size
        return uuid, platform.get_device_total_memory(number)
    finally:
        nvml.nvmlShutdown()


@dataclass(frozen=True)
class Machine:
    """What one server may use."""

    cores: int
    gpus: tuple[str, ...] = ()
    """NVIDIA GPUs or their MIG instances, by UUID."""

    gpu_bytes: int = 0
    is_cpu: bool = True
    """Whether the model runs on the CPU, not on any kind of accelerator."""

    compute_capability: int = 0
    """The lowest of the GPUs', as in 90 for an H100."""

    @classmethod
    def detect(cls) -> "Machine":
        from vllm.platforms import current_platform as platform
        from vllm.utils.torch_utils import available_cpu_count

        cores = available_cpu_count()
        if not platform.is_cuda():
            return cls(cores, is_cpu=platform.is_cpu() or platform.is_unspecified())
        names = os.getenv("CUDA_VISIBLE_DEVICES", "").split(",")
        # CUDA may count only the first of several MIG instances.
        is_mig = all(name.startswith("MIG-") for name in names)
        numbers = range(len(names) if is_mig else platform.device_count())
        if not numbers:
            return cls(cores)
        gpus, sizes = zip(*(_gpu(n, "".join(names[n : n + 1])) for n in numbers))
        found = map(platform.get_device_capability, numbers)
        capability = min(each.to_int() if each else 0 for each in found)
        return cls(cores, gpus, min(sizes), False, capability)

    def prepare(self) -> None:
        """Get ready for an engine here, where the user sees what that takes.

        Raises:
            RuntimeError: No engine can run, or only on the CPU of a GPU machine.

        """
        from vllm.platforms import current_platform as platform

        if not self.is_cpu:
            return
        if not platform.is_cpu():
            raise RuntimeError(
                "No GPU is visible. Check CUDA_VISIBLE_DEVICES and `nvidia-smi`. To "
                "run on the CPU, set VLLM_TARGET_DEVICE=cpu."
            )
        platform.prepare_engine()

    @property
    def env(self) -> dict[str, str]:
        if not self.is_cpu:
            return {}
        # With a visible GPU, or an empty value, Triton would get CPU tensors.
        return {
            "VLLM_TARGET_DEVICE": "cpu",
            "CUDA_VISIBLE_DEVICES": "-1",
            "VLLM_CPU_OMP_THREADS_BIND": os.getenv(
                "VLLM_CPU_OMP_THREADS_BIND", "nobind"
            ),
        }


def default_model(is_cpu: bool) -> str:
    return _CPU_MODEL if is_cpu else _GPU_MODEL


def gpus_per_server(given: ServeOptions) -> int:
    kinds = ("tensor", "pipeline", "data", "prefill_context")
    return math.prod(given.get(f"{kind}_parallel_size", 1) for kind in kinds)


def with_machine_defaults(given: ServeOptions, machine: Machine) -> ServeOptions:
    """Complete `given` with what any model needs here. Whatever it sets stays."""
    if not machine.is_cpu:
        return given
    options: ServeOptions = {"enforce_eager": True, "dtype": "float32"}
    if not os.getenv("VLLM_CPU_KVCACHE_SPACE"):
        options["kv_cache_memory_bytes"] = 10**9
    return options | given


def with_video_defaults(given: ServeOptions, machine: Machine) -> ServeOptions:
    """Complete `given`, which names a model. Whatever it sets stays."""
    video: dict[str, Any] = {"backend": "auto"}
    given_media = given.get("media_io_kwargs", {})
    given_video = given_media.get("video", {})
    # Each clip comes once, so a cache of them would only grow.
    options: ServeOptions = {"mm_processor_cache_gb": 0}

    name = given["model"].lower()
    if "smolvlm2" in name:
        options |= {"model_impl": "transformers", "max_model_len": 4096}
        if "fps" not in given_video:
            video["num_frames"] = 4
    elif "qwen3-vl" in name:
        options["max_model_len"] = 32768

    options = with_machine_defaults(options, machine)
    if machine.gpus:
        engines = given.get("data_parallel_size", 1)
        # An API process keeps about a core busy, and takes over 2 GiB of the GPU.
        each = min(4, machine.cores // engines // 2, machine.gpu_bytes // (10 << 30))
        options |= {
            "api_server_count": engines * max(1, each),
            "enable_extensible_kv_cache": False,
            "mm_ipc_gpu_memory_gb": "auto",
        }

    # A loader that the user names chooses its own decoder.
    if "video_backend" in given_video or os.getenv("VLLM_VIDEO_LOADER_BACKEND"):
        del video["backend"]
    media = given_media | {"video": video | given_video}
    return options | given | {"media_io_kwargs": media}
