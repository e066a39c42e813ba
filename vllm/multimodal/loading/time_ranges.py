# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The stretch of a recording that is wanted, and its way to the decoders."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import TypeVar

from .context import MediaContext, current_context, using
from .frame_times import TimedMetadata

_Video = TypeVar("_Video")


class TimeRangeError(ValueError):
    """The range is malformed, or the recording has nothing in it."""


@dataclass(frozen=True)
class TimeRange:
    """Seconds from the first picture, or from the first sound if there is none."""

    start: float = 0.0
    end: float = math.inf
    """The first moment that is left out. It may lie past the recording's end."""

    def __post_init__(self) -> None:
        if not 0 <= self.start < self.end:
            raise TimeRangeError(f"The time range {self} must end after it starts.")

    def __str__(self) -> str:
        end = "" if self.end == math.inf else f",{self.end:.12g}"
        return f"#t={self.start:.12g}{end}"

    def outside(self, duration: float | None = None) -> TimeRangeError:
        known = "" if duration is None else f", at {duration:.3f} s"
        return TimeRangeError(
            f"The time range {self} starts after the recording's end{known}."
        )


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
