# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Carry a time range and tracks to the decoders, and see that they were applied."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import TypeVar

from vllm.utils.media_fragments import TimeRange, TimeRangeError

from .context import MediaContext, current_context, using
from .frame_times import TimedMetadata

_Video = TypeVar("_Video")


def within(
    time_range: TimeRange | None, tracks: tuple[str, ...] = ()
) -> AbstractContextManager[MediaContext]:
    """Load only this stretch, and these tracks, of the media in this block."""
    return using(replace(current_context(), time_range=time_range, tracks=tracks))


def load_within(
    time_range: TimeRange | None, tracks: tuple[str, ...], load: Callable[[], _Video]
) -> _Video:
    """Call a video loader. One that reads the file in its own way may ignore both."""
    if time_range is None and not tracks:
        return load()
    with within(time_range, tracks):
        video = load()
    metadata = video[-1] if isinstance(video, tuple) else None
    timed = metadata if isinstance(metadata, TimedMetadata) else TimedMetadata()
    if time_range is not None and timed.start is None:
        raise TimeRangeError(
            f"This video loader or backend cannot apply the time range {time_range}."
        )
    if tracks and not (timed.report and timed.report.chosen_by == tracks):
        raise ValueError("This video loader or backend cannot choose a track.")
    return video
