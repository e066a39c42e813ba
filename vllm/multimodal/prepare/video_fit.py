# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Derive a `FrameFit` from a Hugging Face video processor."""

import inspect
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import torch
from PIL import Image

from vllm.logger import init_logger

from ..loading.frame_fit import Filter, FramePacker, Size
from .fit import FrameFit

if TYPE_CHECKING:
    from ..processing.context import BaseProcessingInfo

logger = init_logger(__name__)

# Processors whose first change to the pixels is one call of the video processor's
# `resize`. Subclasses may do more, so the names must match exactly.
_KNOWN_PROCESSORS = {
    ("Qwen2VLProcessor", "Qwen2VLVideoProcessor"),
    ("Qwen2_5_VLProcessor", "Qwen2VLVideoProcessor"),
    ("Qwen2_5OmniProcessor", "Qwen2VLVideoProcessor"),
    ("Qwen3OmniMoeProcessor", "Qwen2VLVideoProcessor"),
    ("Qwen3VLProcessor", "Qwen3VLVideoProcessor"),
    ("Glm4vProcessor", "Glm4vVideoProcessor"),
    ("Glm46VProcessor", "Glm46VVideoProcessor"),
    ("LlavaOnevisionProcessor", "LlavaOnevisionVideoProcessor"),
}
_FILTERS: dict[object, Filter] = {
    Image.Resampling.BILINEAR: "bilinear",
    Image.Resampling.BICUBIC: "bicubic",
}


def hf_video_frame_fit(
    info: "BaseProcessingInfo",
    mm_kwargs: Mapping[str, object],
    *,
    loader_decides_sampling: bool = False,
    has_timestamps: bool = False,
    get_packer: Callable[[Any, dict[str, Any], FrameFit], FramePacker | None]
    | None = None,
) -> FrameFit | None:
    """Ask the processor itself for its size, so that no rule is stated twice.

    Args:
        info: The model's processing info.
        mm_kwargs: The options with which the processor will be called.
        loader_decides_sampling: Whether the model replaces the processor's own
            `do_sample_frames` default with the flag in the video's metadata.
        has_timestamps: Whether the prompt gives the time of each temporal patch.
        get_packer: Called with the video processor, its options and the fit.

    """
    try:
        processor: Any = info.get_hf_processor(**mm_kwargs)
        video_processor = processor.video_processor
        names = (type(processor).__name__, type(video_processor).__name__)
        if names not in _KNOWN_PROCESSORS:
            return None
        given = info.ctx.get_hf_processor_kwargs(
            processor, mm_kwargs, scope="videos_kwargs"
        )
        if loader_decides_sampling:
            given.setdefault("do_sample_frames", False)
        known = video_processor.valid_kwargs.__annotations__
        defaults = {name: getattr(video_processor, name, None) for name in known}
        options = video_processor._standardize_kwargs(**defaults | given)
        arguments = _resize_arguments(video_processor, options)
    except (AttributeError, KeyError, TypeError, ValueError):
        # Bad options are the processor's to report. Full-size frames are never wrong.
        logger.debug("Video frames are not resized early.", exc_info=True)
        return None

    filter_ = _FILTERS.get(options["resample"])
    if (
        filter_ is None
        or not options["do_resize"]
        or options["do_sample_frames"]
        or options["input_data_format"] is not None
    ):
        return None

    @lru_cache(maxsize=1024)
    def size(num_frames: int, height: int, width: int) -> Size:
        no_videos = torch.empty((0, num_frames, 3, height, width), dtype=torch.uint8)
        *_, height, width = video_processor.resize(no_videos, **arguments).shape
        return height, width

    fit = FrameFit(size, filter_)
    packer = get_packer(video_processor, options, fit) if get_packer else None
    group = options.get("temporal_patch_size") if has_timestamps else None
    # A request may set it, and the processor reports a bad one.
    group = group if isinstance(group, int) and group > 0 else None
    return FrameFit(size, filter_, packer, frames_per_timestamp=group)


def _resize_arguments(video_processor: Any, options: dict[str, Any]) -> dict[str, Any]:
    """What the video processor's `_preprocess` passes to `resize`."""
    arguments = {"size": options["size"], "resample": options["resample"]}
    if options.get("merge_size") is None:
        return arguments

    accepted = inspect.signature(video_processor.resize).parameters
    if "factor" not in accepted:
        raise TypeError("This version of Transformers sizes frames outside `resize`.")
    arguments["factor"] = options["patch_size"] * options["merge_size"]
    arguments["temporal_factor"] = options["temporal_patch_size"]
    for name in ("cap_pixels_per_frame", "max_video_tokens"):
        if name in accepted and name in options:
            arguments[name] = options[name]
    return arguments
