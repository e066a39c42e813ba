# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Resize frames to the model's size, as its processor would."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
import numpy.typing as npt
import torch
from PIL import Image

from ..loading.context import current_context, using
from ..loading.frame_fit import Filter, FrameFit
from .threads import single_threaded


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


@contextmanager
def offering_frame_fit(get_fit: Callable[[], FrameFit | None]) -> Iterator[None]:
    """Fit the videos fetched in this context. `get_fit` runs only if there is one."""
    with using(replace(current_context(), get_frame_fit=get_fit)):
        yield
