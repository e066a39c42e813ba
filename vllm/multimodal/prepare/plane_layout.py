# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Keep a clip on the GPU for an encoder that takes whole, square frames by colour.

To `PatchLayout`, such a frame is one large patch.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from ..loading.frame_fit import DeviceFrames, Filter
from .fit import FrameFit
from .packed_frames import PackedFrames
from .patch_layout import PatchLayout, PatchPacker, release_patches, take_patches


class _PlanePacker(PatchPacker):
    def attach(self, frames: Any, written: DeviceFrames | None) -> Any:
        """Frames that are only on the host are left to the processor."""
        return frames if written is None else super().attach(frames, written)


def _layout(side: int) -> PatchLayout:
    return PatchLayout(patch=side, merge=1, temporal=1)


def square_frame_fit(side: int, filter_: Filter) -> FrameFit:
    """For a model that calls `take_planes` before its processor."""
    fit = FrameFit(lambda *_: (side, side), filter_)
    return replace(fit, packer=_PlanePacker(_layout(side), fit))


def take_planes(videos: Sequence[object], side: int | None) -> torch.Tensor | None:
    """A lone video's NCHW bytes, if a decoder wrote them at this size.

    `side` is None if the processor normalises, and so must be given the frames.
    """
    video = videos[0] if len(videos) == 1 else None
    if side is None or not isinstance(video, PackedFrames):
        release_patches(videos)
        return None
    taken = take_patches(video, _layout(side), None, may_be_on_gpu=True)
    return taken["pixel_values_videos"].view(-1, 3, side, side) if taken else None
