# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Drop the sampled frames that show nothing new, before the model encodes them.

Some models merge neighbouring frames and give them one time. Frames are dropped only
in those whole groups, so each group that stays has the pixels and the time that it
would have had anyway.
"""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import numpy.typing as npt
import torch

from ..loading.stages import stage
from .change import SCRATCH_PER_BYTE, differs
from .fit import FrameFit, FrameOutput
from .packed_frames import PackedFrames
from .pictures import reading_pictures
from .threads import single_threaded

DROP_OPTIONS = ("drop_unchanged", "change_threshold")
DEFAULT_THRESHOLD = 16

_Video = tuple[Any, dict[str, Any]]


@dataclass(frozen=True)
class FrameDropper:
    threshold: float
    """In levels of 255, as `differs` takes it."""
    group: int
    """How many frames share a time."""

    @classmethod
    def of(
        cls, options: Mapping[str, Any], fit: FrameFit | None
    ) -> "FrameDropper | None":
        """None unless the video `options` ask for it.

        Raises:
            ValueError: If they are invalid, or the model would misplace the frames.

        """
        is_wanted = options.get("drop_unchanged", False)
        threshold = options.get("change_threshold", DEFAULT_THRESHOLD)
        if not isinstance(is_wanted, bool):
            raise ValueError(
                f"drop_unchanged must be true or false, not {is_wanted!r}."
            )
        if type(threshold) not in (int, float) or not 0 <= threshold < 255:
            raise ValueError(
                "change_threshold must be a number of at least 0 and below 255, "
                f"not {threshold!r}."
            )
        if not is_wanted:
            return None
        if fit is None:
            raise ValueError(
                "drop_unchanged works only where video is resized early: in a chat "
                "request, with a built-in video loader, and with a model and processor "
                "options that allow it. That is not so here."
            )
        if fit.frames_per_timestamp is None:
            raise ValueError(
                "drop_unchanged cannot be used with this model, as it is not told each "
                "frame's time. It would take the remaining frames to be evenly spaced."
            )
        return cls(threshold, fit.frames_per_timestamp)

    def changed_rows(
        self, picture: Callable[[int], torch.Tensor], count: int
    ) -> list[int]:
        """The first group, and each with a frame that differs from the last kept."""
        kept: list[int] = []
        for start in range(0, count, self.group):
            rows = range(start, min(start + self.group, count))
            if not kept or any(
                differs(picture(kept[-1]), picture(row), self.threshold)
                for row in reversed(rows)
            ):
                kept += rows
        return kept

    @stage("fit")
    @single_threaded()
    def drop(self, video: _Video) -> _Video:
        """It takes `video` over: frames on a GPU are moved up where they lie."""
        frames, metadata = video
        indices = metadata["frames_indices"]
        # A processor that samples by itself counts on having every frame.
        if metadata["do_sample_frames"] or len(indices) != len(frames):
            return video
        with reading_pictures(frames, SCRATCH_PER_BYTE) as picture:
            rows = self.changed_rows(picture, len(frames))
            if len(rows) == len(frames):
                return video
            frames = _with_rows(frames, rows)
        metadata = copy.copy(metadata)
        metadata["frames_indices"] = [indices[row] for row in rows]
        return frames, metadata

    def drop_and_fit(self, video: _Video, fit: FrameFit) -> _Video:
        """For frames that no decoder has resized. They get the whole clip's size.

        A processor with a budget for each clip would else spend it on larger frames.
        """
        count, height, width, _ = video[0].shape
        frames, metadata = self.drop(video)
        size = fit.target(count, (height, width))
        if len(frames) < count and size != (height, width):
            frames = np.stack(
                [FrameOutput(*size, fit.filter).resize(f) for f in frames]
            )
        return frames, metadata


def _move_up(tensor: torch.Tensor, rows: list[int]) -> torch.Tensor:
    """`tensor[rows]`, for rising `rows`, in the tensor's own memory and lease."""
    for place, row in enumerate(rows):
        if place != row:
            tensor[place].copy_(tensor[row])
    return tensor[: len(rows)]


def _decode_rows(decode: Callable[[], Any], rows: list[int]) -> npt.NDArray[np.uint8]:
    return np.asarray(decode())[rows]


def _with_rows(frames: Any, rows: list[int]) -> Any:
    if isinstance(frames, torch.Tensor) and not frames.is_cpu:
        return _move_up(frames, rows)
    if not isinstance(frames, PackedFrames):
        return frames[rows]
    assert frames.patches is not None
    temporal = frames.layout.temporal
    assert all(place % temporal == row % temporal for place, row in enumerate(rows))
    times = [row // temporal for row in rows[::temporal]]
    by_time = frames.patches.unflatten(0, (frames.layout.grid(frames.shape)[0], -1))
    # On the host, a copy lets the dropped patches be freed.
    kept = by_time[times] if frames.patch_device is None else _move_up(by_time, times)
    return replace(
        frames,
        shape=(len(rows), *frames.shape[1:]),
        host=None if frames.host is None else frames.host[rows],
        patches=kept.flatten(0, 1),
        decode=frames.decode and partial(_decode_rows, frames.decode, rows),
    )
