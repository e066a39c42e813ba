# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Derive `--mm-ipc-gpu-memory-gb auto` from what the front end will hold."""

import math
from typing import TYPE_CHECKING, Any

from vllm.logger import init_logger
from vllm.utils.mem_constants import GiB_bytes, MiB_bytes

from .placement import count_decode_gpus

if TYPE_CHECKING:
    from vllm.config import VllmConfig

    from ..prepare.fit import FrameOutput, Size

logger = init_logger(__name__)

# With more clips than this waiting for the encoder, the rest go through the host.
_RESIDENT_CLIPS = 64
_MAX_RESIDENT_BYTES = 2 * GiB_bytes
# One image of the largest size that nvJPEG is given, or two of 12 megapixels.
_IMAGE_BYTES = 512 * MiB_bytes


def _output(
    config: "VllmConfig", options: dict[str, Any], source: "Size"
) -> tuple["FrameOutput", int]:
    """The model's largest frame, and the bytes of its largest sampled clip."""
    from .. import MULTIMODAL_REGISTRY
    from ..prepare.fit import FrameOutput

    info = MULTIMODAL_REGISTRY.create_processor(config.model_config).info
    fit = info.get_video_frame_fit({})

    def size(frames: int) -> "Size":
        return fit.target(frames, source) if fit else source

    # A model that budgets pixels by clip has its largest frames when they are few.
    fewest = max(2, options.get("min_frames", 2))
    most = max(fewest, options.get("max_frames", options.get("num_frames", 32)))
    return FrameOutput(*size(fewest)), most * math.prod(size(most)) * 3


def _video_terms(config: "VllmConfig", processes: int) -> tuple[dict[str, int], int]:
    """Enough for every decoder to work on the largest source; and a clip's bytes."""
    from ..prepare.gpu_fit import scratch_bytes
    from ..video_decoders.nvdec.caps import (
        TORCHCODEC_COPIES,
        decoder_bytes,
        torchcodec_decoders,
        working_bytes,
    )

    mm_config = config.model_config.get_multimodal_config()
    options = mm_config.media_io_kwargs.get("video", {})
    source = (options.get("max_height") or 2160, options.get("max_width") or 3840)
    output, clip_bytes = _output(config, options, source)
    if options.get("backend") == "deepstream":
        return {"2 clips": 2 * options.get("num_frames", 32) * math.prod(source) * 3}, 0
    # Counting NVDEC's engines would start CUDA in this process, so assume the most.
    decoders = options.get("hw_decoders") or torchcodec_decoders(
        max(1, processes // mm_config.mm_decode_gpu_count)
    )
    sizes = f"{source[1]}x{source[0]} to {output.width}x{output.height}"
    scratch = scratch_bytes(source, output)
    copies = TORCHCODEC_COPIES if mm_config.use_torchcodec_on_gpu() else 0
    usual = working_bytes(scratch, source, 8, 0, copies)
    # A 10-bit decoder is larger than what is set aside for one, and leases the rest.
    excess = decoder_bytes(*source, bit_depth=10) - decoder_bytes(*source)
    return {
        f"{decoders} decoders fitting {sizes}": decoders * usual,
        "10-bit video": working_bytes(scratch, source, 10, excess, copies) - usual,
    }, clip_bytes


def _auto_budget_gb(config: "VllmConfig", frames_stay_on_gpu: bool) -> float:
    mm_config = config.model_config.get_multimodal_config()
    processes = max(1, config.parallel_config._api_process_count)
    terms, item_bytes = dict[str, int](), 0
    if mm_config.use_gpu_video_backend():
        terms, item_bytes = _video_terms(config, processes)
    if mm_config.use_gpu_image_backend():
        terms["images"], item_bytes = _IMAGE_BYTES, item_bytes or _MAX_RESIDENT_BYTES
    if frames_stay_on_gpu:
        resident = min(_RESIDENT_CLIPS * item_bytes, _MAX_RESIDENT_BYTES) // processes
        # What waits for the encoder gets half of the pool.
        decoding = sum(terms.values())
        terms["the encoder's queue"] = 2 * max(resident, decoding) - decoding
    mib = math.ceil(sum(terms.values()) / MiB_bytes)
    logger.info_once(
        "--mm-ipc-gpu-memory-gb auto is %.2f GiB: %d API process(es) x (%s).",
        processes * mib / 1024,
        processes,
        " + ".join(f"{n / MiB_bytes:.0f} MiB for {name}" for name, n in terms.items())
        or "nothing, as no media is decoded on the GPU",
    )
    return processes * mib / 1024


def resolve_gpu_budget(config: "VllmConfig", frames_stay_on_gpu: bool = False) -> None:
    mm_config = config.model_config.get_multimodal_config()
    if mm_config.decodes_on_gpu():
        gpus = count_decode_gpus(config.parallel_config)
        mm_config.mm_decode_gpu_count = max(gpus, mm_config.mm_decode_gpu_count)
    if mm_config.mm_ipc_gpu_memory_gb == "auto":
        mm_config.mm_ipc_gpu_memory_gb = _auto_budget_gb(config, frames_stay_on_gpu)
