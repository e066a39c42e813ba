# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Resize frames to the model's size while a video is decoded.

The renderer offers a `FrameFit` with `offering_frame_fit`, `VideoMediaIO` hands
it to its loader with `load_fitted`, and the decoder asks `reserve_frames` which
size to produce. It travels in context variables, so a request cannot set it and
custom connectors and loaders keep their signatures.
"""

import ctypes
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal, Protocol, TypeVar, cast

import numpy as np
import numpy.typing as npt
import torch
from PIL import Image

from ..video_decoders.base import charge_sampled_frames, discard_sampled_frames

Size = tuple[int, int]
"""Height, then width."""

Filter = Literal["bilinear", "bicubic", "pillow_bicubic"]
"""Antialiased filters: torchvision's two, and Pillow's, which rounds differently."""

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
        """The same frames, carrying the result if they are at their final size."""


@dataclass(frozen=True)
class FrameFit:
    """How a model's processor resizes a video."""

    size: Callable[[int, int, int], Size]
    """A pure function from frame count, height and width to the new size."""

    filter: Filter

    packer: FramePacker | None = None

    def target(self, num_frames: int, source: Size) -> Size:
        """The size to decode to: the processor's if that is safe, else `source`.

        The processor applies its rule again to what it is given, and the rules
        are not idempotent, so only a fixed point leaves its output unchanged.
        """
        try:
            size = self.size(num_frames, *source)
            is_smaller = size[0] * size[1] < source[0] * source[1]
            if is_smaller and self.size(num_frames, *size) == size:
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

        resized = functional.resize(
            torch.from_numpy(np.ascontiguousarray(picture)).permute(2, 0, 1),
            [self.height, self.width],
            InterpolationMode(self.filter),
            antialias=True,
        )
        return resized.permute(1, 2, 0).numpy()


@dataclass
class _Load:
    fit: FrameFit
    source: Size | None = None
    """The clip's own size, if the decoder resized it."""
    packed: tuple[DeviceFrames, int] | None = None
    """What a GPU decoder packed, and the address of the same frames on the host."""


_offer: ContextVar[Callable[[], FrameFit | None]] = ContextVar("frame_fit_offer")
_load: ContextVar[_Load | None] = ContextVar("frame_fit_load", default=None)


@contextmanager
def offering_frame_fit(get_fit: Callable[[], FrameFit | None]) -> Iterator[None]:
    """Fit the videos fetched in this context. `get_fit` runs only if there is one."""
    token = _offer.set(get_fit)
    try:
        yield
    finally:
        _offer.reset(token)


def is_built_in(loader: object, *more_methods: str) -> bool:
    """Whether `loader` loads with vLLM's own code alone."""
    return all(
        getattr(getattr(loader, name, None), "__module__", "")
        == "vllm.multimodal.video"
        for name in ("load_bytes", "read_frames", *more_methods)
    )


def offered_frame_fit(loader: object) -> FrameFit | None:
    """The fit on offer, unless `loader` has code that may expect full-size frames."""
    get_fit = _offer.get(None)
    return get_fit() if get_fit and is_built_in(loader) else None


def load_fitted(fit: FrameFit | None, load: Callable[[], _Video]) -> _Video:
    """Call `load` with `fit` in force.

    The size can depend on the frame count. If frames were lost or added after
    the size was chosen, and the size is now wrong, load again at full size.
    """
    if fit is None:
        return load()
    state = _Load(fit)
    token = _load.set(state)
    try:
        video = load()
    finally:
        _load.reset(token)

    frames, metadata = video
    if state.source is None or (
        not metadata["do_sample_frames"]
        and fit.target(len(frames), state.source) == tuple(frames.shape[1:3])
    ):
        if fit.packer is None or metadata["do_sample_frames"]:
            return video
        packed, address = state.packed or (None, 0)
        is_same = address == torch.as_tensor(frames).data_ptr()
        frames = fit.packer.attach(frames, packed if is_same else None)
        return cast(_Video, (frames, metadata))
    del video, frames, state
    discard_sampled_frames()
    return load()


def device_frames(shape: tuple[int, ...], device: torch.device) -> DeviceFrames | None:
    """Where a GPU decoder also writes its pictures, so that they can stay there."""
    state = _load.get()
    packer = state.fit.packer if state else None
    return packer.on_device(shape, device) if packer else None


def keep_device_frames(packed: DeviceFrames | None, frames: torch.Tensor) -> None:
    """Call once every row of both has been written."""
    if packed is not None and (state := _load.get()) is not None:
        state.packed = (packed, frames.data_ptr())


def reserve_frames(num_frames: int, total_frames: int, source: Size) -> FrameOutput:
    """Choose the size of the sampled frames, and charge them to the request."""
    output = FrameOutput(*source)
    if (state := _load.get()) is not None:
        state.source = state.packed = None
        # A processor that is given every frame samples them itself.
        if num_frames != total_frames:
            size = state.fit.target(num_frames, source)
            if size != source:
                state.source, output = source, FrameOutput(*size, state.fit.filter)
    charge_sampled_frames(num_frames, output.width, output.height)
    return output
