# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Where a GPU decoder writes one clip's fitted pictures."""

import math
from typing import Any

import torch

from ..loading.context import MediaContext
from .fitting import device_frames


class FrameSink:
    """The GPU's arena if the clip may stay there, and the host only if it must.

    Make it once the clip has a decoder, so that waiting clips hold no memory. Use it
    in a `with` block, so that a failure's traceback holds none either.
    """

    def __init__(
        self,
        shape: tuple[int, ...],
        device: torch.device,
        context: MediaContext,
        frames: torch.Tensor | None = None,
    ) -> None:
        """`frames` is for a caller that has its own room for the whole clip."""
        self._load = load = context.frame_load
        self._missing = set(range(shape[0]))
        is_on_gpu = frames is not None and not frames.is_cpu
        packed = None if is_on_gpu else device_frames(shape, device, context)
        is_enough = packed and load and not load.is_read_on_host(math.prod(shape))
        if frames is None and not is_enough:
            frames = pinned_frames(shape, device)
        self._packed, self._frames = packed, frames

    def __enter__(self) -> "FrameSink":
        return self

    def __exit__(self, *_: object) -> None:
        self._packed = self._frames = None

    def write(self, row: int, picture: torch.Tensor) -> None:
        """Take one HWC picture, on the current stream. Any thread may call it."""
        if self._frames is not None:
            self._frames[row].copy_(picture, non_blocking=True)
        if self._packed is not None:
            self._packed.write(row, picture)
        self._missing.discard(row)

    def finish(self) -> Any:
        """The clip's frames. Call it once every writer's stream is done.

        They are `PackedFrames` if the arena has them. Otherwise they are an array,
        or the caller's own tensor if that is on the GPU.
        """
        if self._missing:
            raise RuntimeError(f"Frames {sorted(self._missing)} were never written.")
        if self._frames is not None and not self._frames.is_cpu:
            return self._frames
        host = None if self._frames is None else self._frames.numpy()
        if self._packed is None:
            return host
        assert self._load is not None and self._load.fit.packer is not None
        return self._load.fit.packer.attach(host, self._packed)


def pinned_frames(shape: tuple[int, ...], device: torch.device) -> torch.Tensor:
    if device.type == "cpu":
        return torch.empty(shape, dtype=torch.uint8)
    # Pinning makes a CUDA context on the current GPU, which must not be another.
    with torch.accelerator.device_index(device.index):
        return torch.empty(shape, dtype=torch.uint8, pin_memory=True)
