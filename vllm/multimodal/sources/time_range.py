# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The stretch of a recording that a URL names with `#t=START,END`.

See W3C Media Fragments URI 1.0, 4.2.1 and 5.1.1.
"""

import math
from contextlib import AbstractContextManager
from typing import Any
from urllib.parse import unquote

import regex as re

from ..loading.context import around_load, current_context
from ..loading.time_ranges import TimeRange, TimeRangeError, within

_TIME = re.compile(r"(?a)(?:(?:(\d{1,9}):)?([0-5]?\d):(?=[0-5]\d(?!\d)))?(\d+\.?\d*)")
_MAX_FRAGMENT = 1024


def fragment_value(url: str, name: str) -> str | None:
    """The last value that the URL's fragment gives to `name`."""
    # A `data:` URL may be very long.
    _, mark, fragment = url[-_MAX_FRAGMENT:].partition("#")
    pairs = (pair.partition("=") for pair in fragment.split("&") if mark)
    values = [
        unquote(v) for key, is_pair, v in pairs if is_pair and unquote(key) == name
    ]
    return values[-1] if values else None


def _seconds(text: str) -> float:
    if not (found := _TIME.fullmatch(text)):
        raise TimeRangeError(
            "A time range is #t=START,END, in seconds or as HH:MM:SS, "
            "as in #t=10,20.5 or #t=1:02:03,1:02:13."
        )
    hours, minutes, seconds = map(float, found.groups("0"))
    return 3600 * hours + 60 * minutes + seconds


def time_range_of(url: str) -> TimeRange | None:
    """A player ignores a malformed range. A model would describe the wrong stretch."""
    if (value := fragment_value(url, "t")) is None:
        return None
    start, _, end = value.removeprefix("npt:").partition(",")
    return TimeRange(
        _seconds(start) if start or not end else 0.0, _seconds(end) if end else math.inf
    )


@around_load
def with_time_range(url: str, media_io: Any) -> AbstractContextManager[object]:
    """Load only the stretch that the URL names, if it is a video's or a sound's."""
    is_timed = getattr(media_io, "modality", None) in ("audio", "video")
    named = time_range_of(url) if is_timed else None
    return within(named or current_context().time_range)
