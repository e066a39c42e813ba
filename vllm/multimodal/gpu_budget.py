# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Derive `--mm-ipc-gpu-memory-gb auto` from what the front end will hold."""

import math
from typing import TYPE_CHECKING, Any

from vllm.logger import init_logger
from vllm.utils.mem_constants import GiB_bytes, MiB_bytes

from .gpu_placement import count_decode_gpus

if TYPE_CHECKING:
    from vllm.config import VllmConfig

    from .video_decoders.fit import FrameOutput, Size

logger = init_logger(__name__)

# With more clips than this waiting for the encoder, the rest go through the host.
_RESIDENT_CLIPS = 64
_MAX_RESIDENT_BYTES = 4 * GiB_bytes


def _output(
    config: "VllmConfig", options: dict[str, Any], source: "Size"
) -> tuple["FrameOutput", int]:
    """The model's largest frame, and the bytes of its largest sampled clip."""
    from . import MULTIMODAL_REGISTRY
    from .video_decoders.fit import FrameOutput

    info = MULTIMODAL_REGISTRY.create_processor(config.model_config).info
    fit = info.get_video_frame_fit({})

    def size(frames: int) -> "Size":
        return fit.target(frames, source) if fit else source

    # A model that budgets pixels by clip has its largest frames when they are few.
    fewest = max(2, options.get("min_frames", 2))
    most = max(fewest, options.get("max_frames", options.get("num_frames", 32)))
    return FrameOutput(*size(fewest)), most * math.prod(size(most)) * 3


def _auto_budget_gb(config: "VllmConfig", frames_stay_on_gpu: bool) -> float:
    """Enough for every decoder to work on the largest source at once."""
    mm_config = config.model_config.get_multimodal_config()
    if not mm_config.use_gpu_video_backend():
        logger.info_once("--mm-ipc-gpu-memory-gb auto is 0: video decodes on the CPU.")
        return 0

    from .video_decoders.gpu_fit import scratch_bytes
    from .video_decoders.nvdec_caps import decoder_bytes, torchcodec_decoders

    options = mm_config.media_io_kwargs.get("video", {})
    source = (options.get("max_height") or 2160, options.get("max_width") or 3840)
    output, clip_bytes = _output(config, options, source)
    processes = max(1, config.parallel_config._api_process_count)
    # Counting NVDEC's engines would start CUDA in this process, so assume the most.
    decoders = options.get("hw_decoders") or torchcodec_decoders(
        max(1, processes // mm_config.mm_decode_gpu_count)
    )
    scratch = scratch_bytes(source, output)
    # A 10-bit decoder is larger than what is set aside for one, and leases the rest.
    deep = decoder_bytes(*source, bit_depth=10) - decoder_bytes(*source)
    if options.get("backend") == "deepstream":
        decoders, scratch, deep = 2, clip_bytes, 0
    decoding = processes * (decoders * scratch + deep)
    resident = 0
    if frames_stay_on_gpu:
        # They get half of the pool.
        resident = min(_RESIDENT_CLIPS * clip_bytes, _MAX_RESIDENT_BYTES)
        decoding = resident = max(decoding, resident)
    total = math.ceil((decoding + resident) / processes / MiB_bytes) * processes
    logger.info_once(
        "--mm-ipc-gpu-memory-gb auto is %.2f GiB: %d API process(es) x (%d decoders "
        "x %d MiB to fit %dx%d to %dx%d + %d MiB for 10-bit video)%s.",
        total * MiB_bytes / GiB_bytes,
        processes,
        decoders,
        math.ceil(scratch / MiB_bytes),
        *source[::-1],
        output.width,
        output.height,
        math.ceil(deep / MiB_bytes),
        f", raised so that half holds {resident // clip_bytes} clips for the encoder"
        if resident
        else "",
    )
    return total * MiB_bytes / GiB_bytes


def resolve_gpu_budget(config: "VllmConfig", frames_stay_on_gpu: bool = False) -> None:
    mm_config = config.model_config.get_multimodal_config()
    if mm_config.use_gpu_video_backend():
        gpus = count_decode_gpus(config.parallel_config)
        mm_config.mm_decode_gpu_count = max(gpus, mm_config.mm_decode_gpu_count)
    if mm_config.mm_ipc_gpu_memory_gb == "auto":
        mm_config.mm_ipc_gpu_memory_gb = _auto_budget_gb(config, frames_stay_on_gpu)
