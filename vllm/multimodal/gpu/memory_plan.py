# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Every byte of GPU memory that is set aside for the media front end."""

import math
import os
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from vllm import envs
from vllm.logger import init_logger
from vllm.utils.mem_constants import GiB_bytes, MiB_bytes

from ..prepare.fit import GPU_FILTERS, FrameOutput, Size
from ..video_decoders import PYNVVIDEOCODEC_VIDEO_BACKEND, pynvvideocodec
from ..video_decoders.nvdec import caps
from .placement import count_decode_gpus

if TYPE_CHECKING:
    from vllm.config import VllmConfig
    from vllm.config.multimodal import MultiModalConfig

    from ..processing import BaseProcessingInfo

logger = init_logger(__name__)

# For a GPU backend whose decoders are not counted, this must cover them too.
_UNCOUNTED_BACKEND_BYTES = int(1.8 * GiB_bytes)
# One of DeepStream's workers at 4K: its decoder, and its buffers of RGB pictures.
_DEEPSTREAM_WORKER_BYTES = 800 * MiB_bytes
_ARENA_SHARE = 0.5
# With more clips than this waiting for the encoder, the rest go through the host.
_RESIDENT_CLIPS = 64
_MAX_RESIDENT_BYTES = 2 * GiB_bytes
# One image of the largest size that nvJPEG is given, or two of 12 megapixels.
_IMAGE_BYTES = 512 * MiB_bytes
_USUAL_FRAMES = 32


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
    has_arena: bool = False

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
        return self._budget_gb * (1 - _ARENA_SHARE if self.has_arena else 1)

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
        context = pynvvideocodec.PYNVVIDEOCODEC_CUDA_CONTEXT_BYTES
        if not config.use_gpu_video_backend():
            if config.use_gpu_image_backend():
                terms["a CUDA context"] = context
                terms["torch's kernels"] = caps.TORCH_KERNELS_BYTES
        else:
            if (decoders := self._decoders()) is not None:
                count, each = decoders
                terms["a CUDA context"] = context
                terms[f"{count} decoders"] = count * each
            else:
                decoder = pynvvideocodec.PYNVVIDEOCODEC_DECODER_GPU_MEMORY_BYTES
                terms["the video backend"] = _UNCOUNTED_BACKEND_BYTES + decoder
            if config.use_torchcodec_on_gpu() or config.mm_tensor_ipc == "torch_shm":
                terms["torch's kernels"] = caps.TORCH_KERNELS_BYTES
        if config.use_gpu_image_backend():
            terms["nvJPEG"] = caps.JPEG_DECODER_BYTES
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
            f"process(es) x ({_listed(shares | self.process_terms)})"
        )

    def auto_terms(self, info: "BaseProcessingInfo | None") -> dict[str, int]:
        """One process's share of a budget of `auto`. Only video needs `info`."""
        terms, item_bytes = dict[str, int](), 0
        if info is not None:
            terms, item_bytes = self._video_terms(info)
        if self.mm_config.use_gpu_image_backend():
            terms["images"] = _IMAGE_BYTES
            item_bytes = item_bytes or _MAX_RESIDENT_BYTES
        if self.has_arena:
            resident = min(_RESIDENT_CLIPS * item_bytes, _MAX_RESIDENT_BYTES)
            resident //= max(1, self.api_processes)
            decoding = sum(terms.values())
            share = max(resident / _ARENA_SHARE, decoding / (1 - _ARENA_SHARE))
            terms["the encoder's queue"] = math.ceil(share) - decoding
        return terms

    @property
    def _budget_gb(self) -> float:
        return float(self.mm_config.mm_ipc_gpu_memory_gb)

    @property
    def _video(self) -> dict[str, Any]:
        return self.mm_config.media_io_kwargs.get("video", {})

    def _chosen_decoders(self) -> int | None:
        if (count := self._video.get("hw_decoders")) is None:
            return None
        return pynvvideocodec.validate_pynvvideocodec_hw_decoders(count)

    def _decoders(self) -> tuple[int, int] | None:
        """How many one process keeps, and the bytes of each. None if unknown."""
        video = self._video
        bytes_of = pynvvideocodec.get_pynvvideocodec_decoder_gpu_memory_bytes
        if self.mm_config.use_torchcodec_on_gpu():
            return caps.torchcodec_decoders(self.processes), bytes_of(None, None)
        if video.get("backend") == "deepstream":
            usual = os.getenv("VLLM_MEDIA_LOADING_THREAD_COUNT", "8")
            workers = usual if video.get("pool_size") is None else video["pool_size"]
            return max(1, min(int(workers), 16)), _DEEPSTREAM_WORKER_BYTES
        loader = video.get("video_backend") or envs.VLLM_VIDEO_LOADER_BACKEND
        names = (loader, video.get("backend"))
        if PYNVVIDEOCODEC_VIDEO_BACKEND not in names and names[1] != "auto":
            return None
        count = self._chosen_decoders() or caps.default_hw_decoders(self.processes)
        return count, bytes_of(video.get("max_width"), video.get("max_height"))

    def _video_terms(self, info: "BaseProcessingInfo") -> tuple[dict[str, int], int]:
        """Enough for every decoder to work on the largest source; a clip's bytes."""
        from ..prepare.gpu_fit import scratch_bytes

        video = self._video
        width, height = pynvvideocodec.validate_pynvvideocodec_max_dimensions(
            video.get("max_width"), video.get("max_height")
        )
        source = (height or 2160, width or 3840)
        if video.get("backend") == "deepstream":
            frames = _frame_count(video, "num_frames")
            return {"2 clips": 2 * frames * math.prod(source) * 3}, 0
        output, clip_bytes = _largest_output(info, video, source)
        # Counting NVDEC's engines would start CUDA in this process, so assume the most.
        decoders = self._chosen_decoders() or caps.torchcodec_decoders(self.processes)
        sizes = f"{source[1]}x{source[0]} to {output.width}x{output.height}"
        scratch = scratch_bytes(source, output)
        copies = caps.TORCHCODEC_COPIES if self.mm_config.use_torchcodec_on_gpu() else 0
        usual = caps.working_bytes(scratch, source, 8, 0, copies)
        # A 10-bit decoder is larger than is set aside for one, and leases the rest.
        excess = caps.decoder_bytes(*source, bit_depth=10) - caps.decoder_bytes(*source)
        deep = caps.working_bytes(scratch, source, 10, excess, copies)
        return {
            f"{decoders} decoders fitting {sizes}": decoders * usual,
            "10-bit video": deep - usual,
        }, clip_bytes


def _listed(terms: dict[str, int]) -> str:
    parts = [f"{n / MiB_bytes:.0f} MiB for {name}" for name, n in terms.items() if n]
    return " + ".join(parts) or "nothing, as no media is decoded on the GPU"


def _frame_count(video: dict[str, Any], *names: str) -> int:
    """The first of these options that is a count. -1 means "all", which is none."""
    for name in names:
        if isinstance(count := video.get(name), int | float) and count > 0:
            return math.ceil(count)
    return _USUAL_FRAMES


def _largest_output(
    info: "BaseProcessingInfo", video: dict[str, Any], source: Size
) -> tuple[FrameOutput, int]:
    """The model's largest frame, and the bytes of its largest sampled clip."""
    fit = info.get_video_frame_fit({})

    def size(frames: int) -> Size:
        if fit is None or fit.filter not in GPU_FILTERS:
            return source
        return fit.target(frames, source)

    # A model that budgets pixels by clip has its largest frames when they are few.
    fewest = max(2, video.get("min_frames") or 2)
    most = max(fewest, _frame_count(video, "max_frames", "num_frames"))
    return FrameOutput(*size(fewest)), most * math.prod(size(most)) * 3


def resolve_gpu_budget(config: "VllmConfig", frames_stay_on_gpu: bool = False) -> None:
    """Write the number of decoding GPUs, and a number for `auto`, into `config`."""
    from .. import MULTIMODAL_REGISTRY

    mm_config = config.model_config.get_multimodal_config()
    if mm_config.decodes_on_gpu():
        gpus = count_decode_gpus(config.parallel_config)
        mm_config.mm_decode_gpu_count = max(gpus, mm_config.mm_decode_gpu_count)
    if mm_config.mm_ipc_gpu_memory_gb != "auto":
        return

    processes = max(1, config.parallel_config._api_process_count)
    # The GPU with the fewest processes gives each of them the most decoders.
    fewest = max(1, processes // mm_config.mm_decode_gpu_count)
    plan, info = GpuMemoryPlan(mm_config, processes, fewest, frames_stay_on_gpu), None
    if mm_config.use_gpu_video_backend():
        info = MULTIMODAL_REGISTRY.create_processor(config.model_config).info
    terms = plan.auto_terms(info)
    budget_gb = processes * math.ceil(sum(terms.values()) / MiB_bytes) / 1024
    logger.info_once(
        "--mm-ipc-gpu-memory-gb auto is %.2f GiB: %d API process(es) x (%s).",
        budget_gb,
        processes,
        _listed(terms),
    )
    mm_config.mm_ipc_gpu_memory_gb = budget_gb
