# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Work out `--mm-ipc-gpu-memory-gb auto` from the decoders and the model's frames."""

import math
from typing import TYPE_CHECKING, Any

from vllm.logger import init_logger
from vllm.utils.mem_constants import GiB_bytes, MiB_bytes

from ..gpu import decoder_memory
from ..gpu.memory_plan import ARENA_SHARE, GpuMemoryPlan, listed
from ..gpu.placement import count_decode_gpus
from ..loading.frame_fit import GPU_FILTERS, Size
from ..prepare.fit import FrameOutput

if TYPE_CHECKING:
    from vllm.config import VllmConfig

    from ..processing import BaseProcessingInfo

logger = init_logger(__name__)

# With more clips than this waiting for the encoder, the rest go through the host.
_RESIDENT_CLIPS = 64
_MAX_RESIDENT_BYTES = 2 * GiB_bytes
# One image of the largest size that nvJPEG is given, or two of 12 megapixels.
_IMAGE_BYTES = 512 * MiB_bytes
_USUAL_FRAMES = 32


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


def _video_terms(
    plan: GpuMemoryPlan, info: "BaseProcessingInfo"
) -> tuple[dict[str, int], int]:
    """Enough for every decoder to work on the largest source; a clip's bytes."""
    from ..prepare.gpu_fit import scratch_bytes

    video = plan.mm_config.media_io_kwargs.get("video", {})
    count, width, height = plan.mm_config.get_nvdec_options()
    source = (height or 2160, width or 3840)
    if video.get("backend") == "deepstream":
        frames = _frame_count(video, "num_frames")
        return {"2 clips": 2 * frames * math.prod(source) * 3}, 0
    output, clip_bytes = _largest_output(info, video, source)
    # Counting NVDEC's engines would start CUDA in this process, so assume the most.
    decoders = count or decoder_memory.torchcodec_decoders(plan.processes)
    sizes = f"{source[1]}x{source[0]} to {output.width}x{output.height}"
    scratch = scratch_bytes(source, output)
    copies = (
        decoder_memory.TORCHCODEC_COPIES
        if plan.mm_config.use_torchcodec_on_gpu()
        else 0
    )
    usual = decoder_memory.working_bytes(scratch, source, 8, 0, copies)
    # A 10-bit decoder is larger than is set aside for one, and leases the rest.
    excess = decoder_memory.decoder_bytes(
        *source, bit_depth=10
    ) - decoder_memory.decoder_bytes(*source)
    deep = decoder_memory.working_bytes(scratch, source, 10, excess, copies)
    return {
        f"{decoders} decoders fitting {sizes}": decoders * usual,
        "10-bit video": deep - usual,
    }, clip_bytes


def _auto_terms(
    plan: GpuMemoryPlan, info: "BaseProcessingInfo | None"
) -> dict[str, int]:
    """One process's share of a budget of `auto`. Only video needs `info`."""
    terms, item_bytes = dict[str, int](), 0
    if info is not None:
        terms, item_bytes = _video_terms(plan, info)
    if plan.mm_config.use_gpu_image_backend():
        terms["images"] = _IMAGE_BYTES
        item_bytes = item_bytes or _MAX_RESIDENT_BYTES
    if plan.mm_config.mm_has_frame_arena:
        resident = min(_RESIDENT_CLIPS * item_bytes, _MAX_RESIDENT_BYTES)
        resident //= max(1, plan.api_processes)
        decoding = sum(terms.values())
        share = max(resident / ARENA_SHARE, decoding / (1 - ARENA_SHARE))
        terms["the encoder's queue"] = math.ceil(share) - decoding
    return terms


def resolve_gpu_budget(config: "VllmConfig") -> None:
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
    plan, info = GpuMemoryPlan(mm_config, processes, fewest), None
    if mm_config.use_gpu_video_backend():
        info = MULTIMODAL_REGISTRY.create_processor(config.model_config).info
    terms = _auto_terms(plan, info)
    budget_gb = processes * math.ceil(sum(terms.values()) / MiB_bytes) / 1024
    logger.info_once(
        "--mm-ipc-gpu-memory-gb auto is %.2f GiB: %d API process(es) x (%s).",
        budget_gb,
        processes,
        listed(terms),
    )
    mm_config.mm_ipc_gpu_memory_gb = budget_gb
