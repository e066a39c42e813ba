# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Carry a time range to the decoders, and see that it was applied."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import TypeVar

from vllm.utils.media_fragments import TimeRange, TimeRangeError

from .context import MediaContext, current_context, using
from .frame_times import TimedMetadata

_Video = TypeVar("_Video")


def within(time_range: TimeRange | None) -> AbstractContextManager[MediaContext]:
    """Load only this stretch of the videos and audio in this block."""
    return using(replace(current_context(), time_range=time_range))


def load_within(time_range: TimeRange | None, load: Callable[[], _Video]) -> _Video:
    """Call a video loader. One that samples in its own way may ignore the range."""
    if time_range is None:
        return load()
    with within(time_range):
        video = load()
    metadata = video[-1] if isinstance(video, tuple) else None
    if isinstance(metadata, TimedMetadata) and metadata.start is not None:
        return video
    raise TimeRangeError(
        f"This video loader or backend cannot apply the time range {time_range}."
    )
