# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Every byte of GPU memory that is set aside for the media front end."""

import os
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from vllm import envs
from vllm.utils.mem_constants import GiB_bytes, MiB_bytes

from . import decoder_memory

if TYPE_CHECKING:
    from vllm.config.multimodal import MultiModalConfig


# For a GPU backend whose decoders are not counted, this must cover them too.
_UNCOUNTED_BACKEND_BYTES = int(1.8 * GiB_bytes)
# One of DeepStream's workers at 4K: its decoder, and its buffers of RGB pictures.
_DEEPSTREAM_WORKER_BYTES = 800 * MiB_bytes
ARENA_SHARE = 0.5
NVDEC_BACKENDS = ("pynvvideocodec", "nvdec", "auto")


@dataclass(frozen=True)
class GpuMemoryPlan:
    """The engine and each API process derive the same plan from the configuration.

    The budget, `--mm-ipc-gpu-memory-gb`, is divided among the API processes as pools
    and arenas. Beside its share, each process keeps a CUDA context and decoders.
    """

    mm_config: "MultiModalConfig"
    api_processes: int = 1
    processes_on_gpu: int | None = None
    """How many of them decode on the GPU in question, if not all."""

    @property
    def processes(self) -> int:
        """The API processes on this GPU."""
        if self.processes_on_gpu is None:
            return max(1, self.api_processes)
        return self.processes_on_gpu

    @property
    def budget_bytes(self) -> int:
        """This GPU's part of the budget."""
        whole = int(self._budget_gb * GiB_bytes)
        return whole * self.processes // max(1, self.api_processes)

    @property
    def pools_gb(self) -> float:
        """The part of the whole budget that is leased to decoders."""
        has_arena = self.mm_config.mm_has_frame_arena
        return self._budget_gb * (1 - ARENA_SHARE if has_arena else 1)

    @property
    def pool_bytes(self) -> int:
        """One process's pool."""
        return int(self.pools_gb * GiB_bytes) // max(1, self.api_processes)

    @property
    def arena_bytes(self) -> int:
        """One process's arena."""
        arenas_gb = self._budget_gb - self.pools_gb
        return int(arenas_gb * GiB_bytes) // max(1, self.api_processes)

    @cached_property
    def process_terms(self) -> dict[str, int]:
        """What one process keeps beside its share. Counting NVDEC starts CUDA."""
        config, terms = self.mm_config, dict[str, int]()
        context = decoder_memory.CONTEXT_BYTES
        if not config.use_gpu_video_backend():
            if config.use_gpu_image_backend():
                terms["a CUDA context"] = context
                terms["torch's kernels"] = decoder_memory.TORCH_KERNELS_BYTES
        else:
            if (decoders := self._decoders()) is not None:
                count, each = decoders
                terms["a CUDA context"] = context
                terms[f"{count} decoders"] = count * each
            else:
                decoder = decoder_memory.LEAST_SLOT_BYTES
                terms["the video backend"] = _UNCOUNTED_BACKEND_BYTES + decoder
            if (
                config.use_torchcodec_on_gpu()
                or config.mm_has_frame_arena
                or config.get_mm_processor_device_type() == "cuda"
            ):
                terms["torch's kernels"] = decoder_memory.TORCH_KERNELS_BYTES
        if config.use_gpu_image_backend():
            terms["nvJPEG"] = decoder_memory.JPEG_DECODER_BYTES
        return terms

    @property
    def process_bytes(self) -> int:
        return sum(self.process_terms.values())

    @property
    def reserved_bytes(self) -> int:
        """What the engine on this GPU takes out of its KV cache."""
        return self.budget_bytes + self.processes * self.process_bytes

    def __str__(self) -> str:
        shares = {"the pool": self.pool_bytes, "the arena": self.arena_bytes}
        return (
            f"{self.reserved_bytes / MiB_bytes:.0f} MiB: {self.processes} API "
            f"process(es) x ({listed(shares | self.process_terms)})"
        )

    @property
    def _budget_gb(self) -> float:
        return float(self.mm_config.mm_ipc_gpu_memory_gb)

    @property
    def _video(self) -> dict[str, Any]:
        return self.mm_config.media_io_kwargs.get("video", {})

    def _decoders(self) -> tuple[int, int] | None:
        """How many one process keeps, and the bytes of each. None if unknown."""
        video = self._video
        if self.mm_config.use_torchcodec_on_gpu():
            return decoder_memory.torchcodec_decoders(
                self.processes
            ), decoder_memory.slot_bytes()
        if video.get("backend") == "deepstream":
            usual = os.getenv("VLLM_MEDIA_LOADING_THREAD_COUNT", "8")
            workers = usual if video.get("pool_size") is None else video["pool_size"]
            return max(1, min(int(workers), 16)), _DEEPSTREAM_WORKER_BYTES
        loader = video.get("video_backend") or envs.VLLM_VIDEO_LOADER_BACKEND
        if loader != "pynvvideocodec" and video.get("backend") not in NVDEC_BACKENDS:
            return None
        count, width, height = self.mm_config.get_nvdec_options()
        count = count or decoder_memory.default_hw_decoders(self.processes)
        return count, decoder_memory.slot_bytes(width, height)


def listed(terms: dict[str, int]) -> str:
    """Named amounts of memory, as a sum for the log."""
    parts = [f"{n / MiB_bytes:.0f} MiB for {name}" for name, n in terms.items() if n]
    return " + ".join(parts) or "nothing, as no media is decoded on the GPU"
