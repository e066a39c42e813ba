# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Read a decoded clip's pictures one at a time, on the GPU if the clip lies there."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import numpy as np
import torch

from ..gpu.streams import on_own_stream
from ..gpu_ipc_memory import get_mm_gpu_ipc_pool
from .packed_frames import PackedFrames

Picture = Callable[[int], torch.Tensor]
"""Gives the picture in a row of the clip, as HWC bytes."""

_HOST = torch.device("cpu")


def _pictures_of(frames: Any) -> tuple[Picture, torch.device]:
    if isinstance(frames, torch.Tensor):
        return frames.__getitem__, frames.device
    if isinstance(frames, PackedFrames) and frames.patch_device is not None:
        assert frames.patches is not None
        picture = partial(frames.layout.picture, frames.patches, frames.shape)
        return picture, frames.patch_device
    return lambda row: torch.from_numpy(np.ascontiguousarray(frames[row])), _HOST


@contextmanager
def reading_pictures(frames: Any, scratch_per_byte: int) -> Iterator[Picture]:
    """On a GPU, the block has so much working space for each byte of one picture."""
    picture, device = _pictures_of(frames)
    if device.type == "cpu":
        yield picture
        return
    pool = get_mm_gpu_ipc_pool()
    wanted = scratch_per_byte * (frames.nbytes // max(1, len(frames)))
    # Frames may hold the other half of the pool, and these may be among them.
    lease = pool.acquire(min(wanted, pool.total_bytes // 2)) if pool else nullcontext()
    # On one stream, each clip reuses the memory that the last one freed.
    with lease, on_own_stream(device, torch.cuda.default_stream(device)):
        yield picture
