# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Find a `FrameFit` by running a processor on one frame, and watching it.

The first `interpolate` that it calls gives the size and the filter. Each size of clip
is then tried with noise, resized early and not, and the two outputs must be equal. So
nothing is assumed of the processor's code, which may be a checkpoint's own.
"""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import numpy.typing as npt
import torch
from PIL import Image
from torch.overrides import TorchFunctionMode

from vllm.logger import init_logger

from ..inputs import batched_tensors_equal
from ..loading.frame_fit import Filter, Size
from .fit import FrameFit, FrameOutput
from .threads import single_threaded

if TYPE_CHECKING:
    from ..processing.context import BaseProcessingInfo

logger = init_logger(__name__)

_Process = Callable[[npt.NDArray[np.uint8]], Mapping[str, Any]]
"""From one HWC frame to the processor's output."""

# By `interpolate`'s mode, and whether it antialiases.
_FILTERS: dict[tuple[str, bool], Filter] = {
    ("bilinear", True): "bilinear",
    ("bicubic", True): "bicubic",
    ("lanczos", True): "lanczos",
    ("bilinear", False): "float_bilinear",
}
# Both sides are prime, so no processor leaves a frame of this size as it is.
_ODD_SIZE = (101, 151)
_KEPT_SIZES = 1024


@dataclass(eq=False)
class _Resize(Exception):
    size: Size
    filter: Filter | None


class _StopAtResize(TorchFunctionMode):
    """Like any function mode, it acts only on the thread that enters it."""

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is torch.nn.functional.interpolate:
            height, width = map(int, kwargs["size"])
            filter_ = _FILTERS.get((kwargs["mode"], kwargs["antialias"]))
            raise _Resize((height, width), filter_)
        return func(*args, **(kwargs or {}))


@single_threaded()
def _first_resize(process: _Process, source: Size) -> FrameOutput:
    """Without a filter if there is no resize that a decoder could do."""
    try:
        with _StopAtResize():
            process(np.zeros((*source, 3), np.uint8))
    except _Resize as resize:
        if resize.filter is not None:
            return FrameOutput(*resize.size, resize.filter)
    except Exception:
        # The processor meets the same fault with the real frames, and reports it.
        logger.debug("Video frames are not resized early.", exc_info=True)
    return FrameOutput(*source)


@single_threaded()
def _gives_same_output(process: _Process, source: Size, output: FrameOutput) -> bool:
    noise = np.random.default_rng(0).integers(256, size=(*source, 3), dtype=np.uint8)
    try:
        early, late = dict(process(output.resize(noise))), dict(process(noise))
        return early.keys() == late.keys() and batched_tensors_equal(early, late)
    except Exception:
        logger.debug("Video frames are not resized early.", exc_info=True)
        return False


def fit_of(process: _Process, has_timestamps: bool = False) -> FrameFit | None:
    """For a model that calls its processor in its own way, which `process` repeats."""
    filter_ = _first_resize(process, _ODD_SIZE).filter
    if filter_ is None:
        return None
    # Torch rounds this one differently on one thread and on several, too rarely for a
    # probe to see. Only without this variable is it sure that both sides use one.
    if filter_ == "float_bilinear" and os.environ.get("OMP_NUM_THREADS", "1") != "1":
        return None

    @lru_cache(maxsize=_KEPT_SIZES)
    def size(height: int, width: int) -> Size:
        output = _first_resize(process, (height, width))
        return output.height, output.width

    return tried_fit(process, size, filter_, has_timestamps)


def tried_fit(
    process: _Process,
    size: Callable[[int, int], Size],
    filter_: Filter,
    has_timestamps: bool = False,
) -> FrameFit:
    """The trial alone, for a resize that cannot be watched, such as Pillow's."""

    @lru_cache(maxsize=_KEPT_SIZES)
    def is_exact(source: Size, target: Size) -> bool:
        return _gives_same_output(process, source, FrameOutput(*target, filter_))

    return FrameFit(
        lambda _, *source: size(*source),
        filter_,
        is_exact=is_exact,
        frames_per_timestamp=1 if has_timestamps else None,
    )


def probed_frame_fit(
    info: "BaseProcessingInfo",
    mm_kwargs: Mapping[str, object],
    *,
    as_images: bool = False,
    has_timestamps: bool = False,
) -> FrameFit | None:
    """The fit of a processor that treats a frame alike however many there are.

    Args:
        info: The model's processing info.
        mm_kwargs: The options with which the processor will be called.
        as_images: Whether the model gives the frames to its image processor.
        has_timestamps: Whether the prompt gives each frame's time.

    """
    scope: Literal["images_kwargs", "videos_kwargs"]
    scope = "images_kwargs" if as_images else "videos_kwargs"
    try:
        processor: Any = info.get_hf_processor(**mm_kwargs)
        part = processor.image_processor if as_images else processor.video_processor
        given = info.ctx.get_hf_processor_kwargs(processor, mm_kwargs, scope=scope)
    except (AttributeError, KeyError, TypeError, ValueError):
        # Bad options are the processor's to report. Full-size frames are never wrong.
        logger.debug("Video frames are not resized early.", exc_info=True)
        return None
    if str(given.get("device") or getattr(part, "device", None) or "cpu") != "cpu":
        return None

    options = {**given, "return_tensors": "pt"}
    if as_images:
        return fit_of(lambda f: part([Image.fromarray(f)], **options), has_timestamps)
    options |= {"do_sample_frames": False, "return_metadata": False}
    return fit_of(lambda frame: part([frame[None]], **options), has_timestamps)
