# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Write fitted frames straight into the patches that Qwen3-VL's encoder takes.

The processor would copy each clip four times to do the same, on its one thread.
"""

import math
from collections.abc import Callable, Iterable, Mapping, MutableMapping
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

import numpy as np
import numpy.typing as npt
import torch

from ..gpu.streams import on_own_stream
from ..loading.frame_fit import DeviceFrames
from .fit import FrameFit
from .packed_frames import PackedFrames

Allocate = Callable[[tuple[int, ...], torch.device], torch.Tensor | None]
_Outputs = TypeVar("_Outputs", bound=MutableMapping[str, Any])


@dataclass(frozen=True)
class PatchLayout:
    """Rows go by time, merged block and place in the block; columns by colour, time
    and pixel."""

    patch: int
    merge: int
    temporal: int

    @classmethod
    def of(cls, options: dict[str, Any]) -> "PatchLayout | None":
        """None unless patches are all that is left to do: the model normalises them."""
        if options["do_rescale"] or options["do_normalize"]:
            return None
        sizes = [
            options[f"{name}_size"] for name in ("patch", "merge", "temporal_patch")
        ]
        # A request may set these, so they are bounded before anything is allocated.
        limits = zip(sizes, (32, 4, 4))
        is_usual = all(isinstance(n, int) and 0 < n <= most for n, most in limits)
        return cls(*sizes) if is_usual else None

    def grid(self, shape: tuple[int, ...]) -> tuple[int, int, int]:
        frames, height, width, _ = shape
        return -(-frames // self.temporal), height // self.patch, width // self.patch

    def axes(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        time, rows, columns = self.grid(shape)
        blocks = (rows // self.merge, columns // self.merge, self.merge, self.merge)
        return (time, *blocks, 3, self.temporal, self.patch, self.patch)

    @staticmethod
    def as_rows(patches: torch.Tensor) -> torch.Tensor:
        """From the shape that `axes` gives to the encoder's: a row for each patch."""
        return patches.flatten(5).flatten(0, 4)

    def places(self, row: int, frames: int) -> list[tuple[int, int]]:
        """Where a frame goes in time. The last one also fills its patch."""
        end = row + 1 + (-frames % self.temporal if row == frames - 1 else 0)
        return [divmod(place, self.temporal) for place in range(row, end)]

    def pack(self, frames: npt.NDArray[np.uint8]) -> torch.Tensor:
        import cv2

        axes = self.axes(frames.shape)
        patches = np.empty(axes, np.uint8)
        planes = np.empty((3, *frames.shape[1:3]), np.uint8)
        # A patch's line moves as one value, which is many times faster than by byte.
        line = np.dtype((np.void, self.patch))
        source = planes.view(line).reshape(
            3, axes[1], self.merge, self.patch, axes[2], self.merge
        )
        for row, frame in enumerate(frames):
            cv2.mixChannels([frame], list(planes), [0, 0, 1, 1, 2, 2])
            for time, step in self.places(row, len(frames)):
                target = patches.view(line)[time, ..., step, :, 0]
                target[...] = source.transpose(1, 4, 2, 5, 0, 3)
        return self.as_rows(torch.from_numpy(patches))

    def unpack(
        self, patches: torch.Tensor, shape: tuple[int, ...]
    ) -> npt.NDArray[np.uint8]:
        """The frames of `shape` that `pack` made these patches of."""
        pixels = patches.view(self.axes(shape)).permute(0, 6, 1, 3, 7, 2, 4, 8, 5)
        frames = pixels.clone(memory_format=torch.contiguous_format)
        return frames.view(-1, *shape[1:])[: shape[0]].numpy()

    def picture(
        self, patches: torch.Tensor, shape: tuple[int, ...], row: int
    ) -> torch.Tensor:
        """One of those frames, on the patches' device."""
        time, step = divmod(row, self.temporal)
        pixels = patches.view(self.axes(shape))[time, ..., step, :, :]
        return pixels.permute(0, 2, 5, 1, 3, 6, 4).reshape(shape[1:])


@dataclass(frozen=True)
class DevicePatches:
    """`DeviceFrames` in a `PatchLayout`."""

    layout: PatchLayout
    frames: int
    patches: torch.Tensor

    @property
    def shape(self) -> tuple[int, ...]:
        """Of the frames that it takes."""
        _, rows, columns, merge, _, channels, _, patch, _ = self.patches.shape
        return self.frames, rows * merge * patch, columns * merge * patch, channels

    def write(self, row: int, picture: torch.Tensor) -> None:
        _, rows, columns, merge, _, _, _, patch, _ = self.patches.shape
        source = picture.view(rows, merge, patch, columns, merge, patch, 3)
        for time, step in self.layout.places(row, self.frames):
            target = self.patches[time, ..., step, :, :]
            target.copy_(source.permute(0, 3, 1, 4, 6, 2, 5))


@dataclass(frozen=True)
class PatchPacker:
    """A `FramePacker`."""

    layout: PatchLayout
    fit: FrameFit
    allocate: Allocate | None = None

    def is_final(self, shape: tuple[int, ...]) -> bool:
        frames, height, width, channels = shape
        try:
            return channels == 3 and self.fit.size(*shape[:3]) == (height, width)
        except (ArithmeticError, TypeError, ValueError):
            return False  # The processor meets the same fault, and reports it.

    def on_device(
        self, shape: tuple[int, ...], device: torch.device
    ) -> DevicePatches | None:
        if self.allocate is None or not self.is_final(shape):
            return None
        room = self.allocate(self.layout.axes(shape), device)
        return None if room is None else DevicePatches(self.layout, shape[0], room)

    def attach(self, frames: Any, written: DeviceFrames | None) -> Any:
        if isinstance(frames, torch.Tensor) and not frames.is_cpu:
            return frames
        if frames is not None and not self.is_final(tuple(frames.shape)):
            return frames
        host = None if frames is None else np.ascontiguousarray(frames)
        if isinstance(written, DevicePatches) and (
            host is None or host.shape == written.shape
        ):
            rows = self.layout.as_rows(written.patches)
            return PackedFrames(written.shape, self.layout, host, rows, rows.device)
        assert host is not None
        return PackedFrames(host.shape, self.layout, host, self.layout.pack(host))

    def upload(
        self, frames: npt.NDArray[np.uint8], device: torch.device
    ) -> torch.Tensor | None:
        """The patches of frames on the host, made on `device` if it has room."""
        room = self.on_device(frames.shape, device)
        if room is None or self.allocate is None:
            return None
        if (picture := self.allocate(frames.shape[1:], device)) is None:
            return None
        with on_own_stream(device):
            for row, frame in enumerate(torch.from_numpy(frames)):
                room.write(row, picture.copy_(frame, non_blocking=True))
        return self.layout.as_rows(room.patches)


def _agrees(processor_cls: Any, layout: PatchLayout, count: int | None) -> bool:
    """Whether this version of Transformers lays patches out as we do."""
    side = layout.patch * layout.merge
    shape = (count or 1, 2 * side, 3 * side, 3)
    frames = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    batch = torch.from_numpy(frames).permute(0, 3, 1, 2).contiguous()
    try:
        patches, *_ = processor_cls().patchify(
            batch[None] if count else batch, layout.patch, layout.merge, layout.temporal
        )
    except (AttributeError, TypeError, ValueError):
        return False
    return torch.equal(patches[0], layout.pack(frames))


@cache
def agrees_on_videos(processor_cls: Any, layout: PatchLayout) -> bool:
    return _agrees(processor_cls, layout, layout.temporal + 1)


@cache
def agrees_on_images(processor_cls: Any, layout: PatchLayout) -> bool:
    return _agrees(processor_cls, layout, None)


def get_patch_packer(
    video_processor: Any, options: dict[str, Any], fit: FrameFit
) -> PatchPacker | None:
    layout = PatchLayout.of(options)
    is_sure = layout is not None and agrees_on_videos(video_processor.__class__, layout)
    return PatchPacker(layout, fit) if layout and is_sure else None


def take_patches(
    frames: object, layout: PatchLayout, pixels: int | None, may_be_on_gpu: bool
) -> dict[str, torch.Tensor] | None:
    """The processor's output, if `frames` carries it in this `layout`.

    `pixels` is how many the processor would make of the clip. Its rules scale both
    sides one way, so the same number means the same size. None vouches for the size.
    """
    if not isinstance(frames, PackedFrames):
        return None
    grid = layout.grid(frames.shape)
    own_pixels = math.prod(grid) * layout.temporal * layout.patch**2
    is_wanted = frames.layout == layout and pixels in (None, own_pixels)
    if not is_wanted:
        frames.numpy()  # The processor will read them, and the patches are at hand.
    # The frames may live as long as their request, which must not keep a GPU lease.
    patches, frames.patches = frames.patches, None
    if not is_wanted:
        return None
    if patches is None and may_be_on_gpu and frames.upload:
        patches = frames.upload()
    if patches is None:
        patches = layout.pack(frames.numpy())
    return {
        "pixel_values_videos": patches if may_be_on_gpu else patches.cpu(),
        "video_grid_thw": torch.tensor([grid]),
    }


def release_patches(videos: Iterable[object]) -> None:
    """For videos that the processor will read. A request must not keep a GPU lease."""
    for video in videos:
        if isinstance(video, PackedFrames):
            video.numpy()
            video.patches = None


def call_with_patches(
    call: Callable[[Mapping[str, Any]], _Outputs],
    data: Mapping[str, Any],
    get_fit: Callable[[], FrameFit | None],
) -> _Outputs:
    """`call(data)`, for a processor that uses a video's pixels only to make patches.

    If the videos carry their patches, it is given tiny blank ones with the real
    metadata. So all else in its output is still its own.
    """
    videos = data.get("videos", ())
    packed = [video for video in videos if isinstance(video, PackedFrames)]
    packer = fit.packer if packed and (fit := get_fit()) else None
    if not (
        isinstance(packer, PatchPacker)
        and len(packed) == len(videos)
        and all(v.layout == packer.layout and packer.is_final(v.shape) for v in packed)
    ):
        release_patches(packed)
        return call(data)

    layout = packer.layout
    side = 2 * layout.patch * layout.merge
    blank = np.zeros((layout.temporal, side, side, 3), np.uint8)
    outputs = call({**data, "videos": [blank] * len(videos)})
    taken = [take_patches(v, layout, None, len(videos) == 1) for v in videos]
    for name in ("pixel_values_videos", "video_grid_thw"):
        parts = [output[name] for output in taken if output is not None]
        outputs[name] = torch.cat(parts) if parts[1:] else parts[0]
    return outputs
