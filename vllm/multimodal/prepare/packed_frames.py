# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A clip whose patches were made while it was decoded."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Protocol

import numpy as np
import numpy.typing as npt
import torch

from vllm.utils.jsontree import json_map_leaves


class Layout(Protocol):
    """How frames lie in their patches. `PatchLayout` says more."""

    @property
    def temporal(self) -> int: ...

    def grid(self, shape: tuple[int, ...]) -> tuple[int, int, int]: ...

    def unpack(
        self, patches: torch.Tensor, shape: tuple[int, ...]
    ) -> npt.NDArray[np.uint8]: ...

    def picture(
        self, patches: torch.Tensor, shape: tuple[int, ...], row: int
    ) -> torch.Tensor: ...


@dataclass(eq=False)
class PackedFrames:
    """It stands in for the array of frames, and reads like it.

    A clip that was decoded on the GPU may have no frames on the host. Its size is
    known without them. They are fetched when something first reads a pixel.
    """

    shape: tuple[int, ...]
    layout: Layout
    host: npt.NDArray[np.uint8] | None = field(default=None, repr=False)
    patches: torch.Tensor | None = field(default=None, repr=False)
    """If None, they are made when they are needed."""
    patch_device: torch.device | None = None
    """Where a decoder wrote the patches, if one did."""
    upload: Callable[[], torch.Tensor | None] | None = field(default=None, repr=False)
    """Writes the patches there again, if it can."""
    decode: Callable[[], Any] | None = field(default=None, repr=False)
    """Gives the frames once the patches have gone to the engine."""

    dtype: ClassVar[np.dtype] = np.dtype(np.uint8)
    itemsize: ClassVar[int] = 1
    ndim: ClassVar[int] = 4

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape)

    @property
    def plain(self) -> "PackedFrames":
        """The same frames, for keeping without the patches."""
        return replace(self, host=self.numpy(), patches=None, upload=None, decode=None)

    def numpy(self) -> npt.NDArray[np.uint8]:
        if self.host is None:
            if (patches := self.patches) is not None:
                self.host = self.layout.unpack(patches.cpu(), self.shape)
            else:
                assert self.decode is not None
                frames = np.asarray(self.decode())
                if frames.shape != self.shape:
                    raise RuntimeError("A clip decoded differently the second time.")
                self.host = frames
        return self.host

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> npt.NDArray:
        frames = np.asarray(self.numpy(), dtype)
        return frames.copy() if copy else frames

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> Any:
        return self.numpy()[index]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        return getattr(self.numpy(), name)


def as_arrays(videos: Any) -> Any:
    """The same nested lists, with real arrays for code that knows no others."""
    return json_map_leaves(
        lambda video: video.numpy() if isinstance(video, PackedFrames) else video,
        videos,
    )
