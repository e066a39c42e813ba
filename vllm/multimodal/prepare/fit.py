# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Resize frames to the model's size while a video is decoded.

A request's `MediaContext` offers a `FrameFit`, `VideoMediaIO` puts it in force with
`load_fitted`, and the decoder asks `reserve_frames` which size to produce.
"""

import ctypes
import math
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Literal, Protocol, TypeVar, cast

import numpy as np
import numpy.typing as npt
import torch
from PIL import Image

from ..loading.context import MediaContext, current_context, using
from ..video_decoders.base import charge_sampled_frames, discard_sampled_frames
from .packed_frames import PackedFrames

Size = tuple[int, int]
"""Height, then width."""

Filter = Literal["bilinear", "bicubic", "pillow_bicubic", "lanczos", "float_bilinear"]
"""Torchvision's antialiased filters, and Pillow's, which rounds differently.
`float_bilinear` does not antialias. It works in floats, and rounds the result."""

GPU_FILTERS: tuple[Filter, ...] = ("bilinear", "bicubic", "pillow_bicubic")
"""For any other filter, the GPU's decoders return frames at their own size."""

# Rounding a side up to whole patches enlarges many clips a little. Beyond that,
# frames are held at their own size, which a request's options cannot raise.
_MAX_GROWTH = 1.25

_Video = TypeVar("_Video", bound=tuple[Any, dict[str, Any]])


@cache
def _set_openmp_threads() -> Callable[[int], None] | None:
    return getattr(ctypes.CDLL(torch._C.__file__), "omp_set_num_threads", None)


@contextmanager
def single_threaded() -> Iterator[None]:
    """Run torch on this thread alone, as the processor does, unless told otherwise.

    Each decode thread would else start a team as large as the machine, which spins.
    `torch.set_num_threads` is no use here, as it changes other threads too.
    """
    set_threads, before = _set_openmp_threads(), torch.get_num_threads()
    if set_threads is None or "OMP_NUM_THREADS" in os.environ:
        yield
        return
    set_threads(1)
    try:
        yield
    finally:
        set_threads(before)


class DeviceFrames(Protocol):
    def write(self, row: int, picture: torch.Tensor) -> None:
        """Take one fitted HWC picture, on the current stream."""


class FramePacker(Protocol):
    """Does what the processor would do after resizing, in the decode threads."""

    def on_device(
        self, shape: tuple[int, ...], device: torch.device
    ) -> DeviceFrames | None:
        """Room for the result on the GPU, if it may stay there."""

    def attach(self, frames: Any, written: DeviceFrames | None) -> Any:
        """`PackedFrames` if the frames are at their final size, else `frames`.

        `frames` may be None if `written` has the whole clip.
        """


@dataclass(frozen=True)
class FrameFit:
    """How a model's processor resizes a video."""

    size: Callable[[int, int, int], Size]
    """A pure function from frame count, height and width to the new size."""

    filter: Filter

    packer: FramePacker | None = None

    is_exact: Callable[[Size, Size], bool] | None = None
    """Whether the processor's output stays the same if frames of the first size are
    resized to the second beforehand. It replaces the test for a fixed point."""

    frames_per_timestamp: int | None = None
    """How many frames in a row share a time in the prompt. None if the model is not
    told their times, and so takes them to be evenly spaced."""

    def target(self, num_frames: int, source: Size) -> Size:
        """The size to decode to: the processor's if that is safe, else `source`.

        The processor applies its rule again to what it is given, and the rules
        are not idempotent, so only a fixed point leaves its output unchanged.
        """
        try:
            size = self.size(num_frames, *source)
            if size == source or math.prod(size) > _MAX_GROWTH * math.prod(source):
                return source
            if self.is_exact is not None:
                return size if self.is_exact(source, size) else source
            if self.size(num_frames, *size) == size:
                return size
        except (ArithmeticError, TypeError, ValueError):
            pass  # The processor meets the same fault, and reports it.
        return source


@dataclass(frozen=True)
class FrameOutput:
    """The size at which a decoder returns its frames."""

    height: int
    width: int
    filter: Filter | None = None
    """None when frames keep their own size."""

    @single_threaded()
    def resize(self, picture: npt.NDArray[np.uint8]) -> npt.NDArray[np.uint8]:
        """Resize one HWC picture to the very bytes that the processor would."""
        if self.filter is None:
            return picture
        if self.filter == "pillow_bicubic":
            size = (self.width, self.height)
            image = Image.fromarray(picture).resize(size, Image.Resampling.BICUBIC)
            return np.asarray(image)

        from torchvision.transforms.v2 import InterpolationMode, functional

        planes = torch.from_numpy(np.ascontiguousarray(picture)).permute(2, 0, 1)
        sides = [self.height, self.width]
        if self.filter == "float_bilinear":
            floats = functional.resize(planes.float(), sides, antialias=False)
            resized = floats.round_().to(torch.uint8)
        else:
            mode = InterpolationMode(self.filter)
            resized = functional.resize(planes, sides, mode, antialias=True)
        return resized.permute(1, 2, 0).numpy()


@dataclass
class FrameLoad:
    """One video's fit, while its loader runs."""

    fit: FrameFit
    kept_bytes: float = math.inf
    """Frames of up to this many bytes will be read on the host."""
    source: Size | None = None
    """The clip's own size, if the decoder resized it."""
    kept: tuple[DeviceFrames, torch.Tensor] | None = None
    """What was given to `keep_device_frames`."""

    def is_read_on_host(self, num_bytes: int) -> bool:
        return num_bytes <= self.kept_bytes


@contextmanager
def offering_frame_fit(get_fit: Callable[[], FrameFit | None]) -> Iterator[None]:
    """Fit the videos fetched in this context. `get_fit` runs only if there is one."""
    with using(replace(current_context(), get_frame_fit=get_fit)):
        yield


def is_built_in(loader: object, *more_methods: str) -> bool:
    """Whether `loader` loads with vLLM's own code alone."""
    return all(
        getattr(getattr(loader, name, None), "__module__", "")
        == "vllm.multimodal.video"
        for name in ("load_bytes", "read_frames", *more_methods)
    )


def offered_frame_fit(loader: object) -> FrameFit | None:
    """The fit on offer, unless `loader` has code that may expect full-size frames."""
    return current_context().get_frame_fit() if is_built_in(loader) else None


def load_fitted(
    fit: FrameFit | None, load: Callable[[], _Video], is_repeatable: bool = False
) -> _Video:
    """Call `load` with `fit` in force.

    The size can depend on the frame count. If frames were lost or added after
    the size was chosen, and the size is now wrong, load again at full size.

    `is_repeatable` says that `load` always gives the same frames. Only then may a
    clip have no copy on the host, because a late reader can have it decoded again.
    """
    if fit is None:
        return load()
    context, state = current_context(), FrameLoad(fit)
    if is_repeatable:
        state.kept_bytes = 0 if context.repeats is None else context.repeats.max_bytes
    with using(replace(context, frame_load=state)):
        frames, metadata = load()

    is_sampled = not metadata["do_sample_frames"]
    if state.source is not None and not (
        is_sampled and fit.target(len(frames), state.source) == tuple(frames.shape[1:3])
    ):
        frames = state.kept = None
        discard_sampled_frames()
        return load()

    if not isinstance(frames, PackedFrames):
        if fit.packer is not None and is_sampled:
            frames = fit.packer.attach(frames, _kept_for(frames, state))
    elif not is_sampled:
        frames = frames.numpy()
    elif frames.host is None:
        on_host = replace(fit, packer=None)
        frames.decode = lambda: load_fitted(on_host, load)[0]
    return cast(_Video, (frames, metadata))


def device_frames(
    shape: tuple[int, ...], device: torch.device, context: MediaContext | None = None
) -> DeviceFrames | None:
    """Where a GPU decoder writes its pictures, so that they can stay there."""
    state = (context or current_context()).frame_load
    packer = state.fit.packer if state else None
    return packer.on_device(shape, device) if packer else None


def keep_device_frames(packed: DeviceFrames | None, frames: torch.Tensor) -> None:
    """For a decoder without a `FrameSink`, once it has written every row of both."""
    if packed is not None and (state := current_context().frame_load) is not None:
        state.kept = (packed, frames)


def _kept_for(frames: Any, state: FrameLoad) -> DeviceFrames | None:
    """What `keep_device_frames` was given, unless the loader made other frames."""
    if state.kept is None:
        return None
    (packed, written), state.kept = state.kept, None
    return packed if written.data_ptr() == torch.as_tensor(frames).data_ptr() else None


def reserve_frames(
    num_frames: int,
    total_frames: int,
    source: Size,
    context: MediaContext | None = None,
    *,
    on_gpu: bool = False,
) -> FrameOutput:
    """Choose the size of the sampled frames, and charge them to the request.

    `on_gpu` says that the GPU's kernels will resize them.
    """
    output = FrameOutput(*source)
    if (state := (context or current_context()).frame_load) is not None:
        state.source = state.kept = None
        has_filter = not on_gpu or state.fit.filter in GPU_FILTERS
        # A processor that is given every frame samples them itself.
        if has_filter and num_frames != total_frames:
            size = state.fit.target(num_frames, source)
            if size != source:
                state.source, output = source, FrameOutput(*size, state.fit.filter)
    charge_sampled_frames(num_frames, output.width, output.height)
    return output
