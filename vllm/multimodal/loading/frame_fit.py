# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""How a model wants a video's frames. It travels with the video as it loads."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, Protocol

import torch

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


@dataclass
class FrameLoad:
    """One video's fit, while its loader runs."""

    fit: FrameFit
    kept_bytes: float = math.inf
    """Frames of up to this many bytes will be read on the host."""
    source: Size | None = None
    """The clip's own size, if the decoder resized it."""

    def is_read_on_host(self, num_bytes: int) -> bool:
        return num_bytes <= self.kept_bytes
