# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Carry a URL's time range to the decoders, and see that it was applied."""

import inspect
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import wraps
from typing import Any, TypeVar, cast

from ..prepare.frame_times import TimedMetadata
from ..sources.time_range import TimeRange, TimeRangeError, time_range_of
from .context import MediaContext, current_context, using

_Method = TypeVar("_Method", bound=Callable[..., Any])
_Video = TypeVar("_Video")


def within(time_range: TimeRange | None) -> AbstractContextManager[MediaContext]:
    """Load only this stretch of the videos and audio in this block."""
    return using(replace(current_context(), time_range=time_range))


def with_time_range(load: _Method) -> _Method:
    """For a connector's `load_from_url` and its asynchronous twin."""

    def of(url: str, media_io: Any) -> AbstractContextManager[MediaContext]:
        is_timed = getattr(media_io, "modality", None) in ("audio", "video")
        named = time_range_of(url) if is_timed else None
        return within(named or current_context().time_range)

    @wraps(load)
    def run(self: Any, url: str, media_io: Any, **kwargs: Any) -> Any:
        with of(url, media_io):
            return load(self, url, media_io, **kwargs)

    @wraps(load)
    async def run_async(self: Any, url: str, media_io: Any, **kwargs: Any) -> Any:
        with of(url, media_io):
            return await load(self, url, media_io, **kwargs)

    return cast(_Method, run_async if inspect.iscoroutinefunction(load) else run)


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
