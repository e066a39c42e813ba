# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Have a clip's patches written into the arena, so that they stay on the GPU."""

from dataclasses import replace
from functools import partial
from typing import Any

from ..gpu.arena import FrameArena
from ..loading.frame_fit import FrameFit
from .packed_frames import PackedFrames
from .patch_layout import PatchPacker


def lend_to(fit: FrameFit | None, arena: FrameArena | None) -> FrameFit | None:
    """The same fit, with its patches written to `arena` when that has room."""
    if arena is None or fit is None or not isinstance(fit.packer, PatchPacker):
        return fit
    return replace(fit, packer=replace(fit.packer, allocate=arena.allocate))


def lend_again(video: Any, fit: FrameFit | None) -> Any:
    """Let a repeat go the way that its clip first did, from the cached frames.

    Making its patches on the CPU and sending them costs far more.
    """
    frames, packer = video[0], fit.packer if fit else None
    if not (isinstance(frames, PackedFrames) and isinstance(packer, PatchPacker)):
        return video
    is_repeat = frames.patches is None and frames.layout == packer.layout
    if not is_repeat or frames.patch_device is None:
        return video
    upload = partial(packer.upload, frames.numpy(), frames.patch_device)
    return replace(frames, upload=upload), video[1]
