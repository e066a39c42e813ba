# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The part of a recording that a URL's fragment names, as in `#t=START,END&track=1`.

See W3C Media Fragments URI 1.0, 4.2.1 and 5.1.1. Clients parse these too, so this
module lies outside `vllm.multimodal`, which takes seconds to import.
"""

import math
from dataclasses import dataclass
from urllib.parse import unquote

import regex as re

_TIME = re.compile(r"(?a)(?:(?:(\d{1,9}):)?([0-5]?\d):(?=[0-5]\d(?!\d)))?(\d+\.?\d*)")
# The standard's dimensions, and ours for a member of an archive.
_DIMENSIONS = ("bytes", "id", "t", "track", "xywh")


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


def _fragment(url: str) -> str:
    # A `data:` URL may be very long, so it is not split.
    return url[at + 1 :] if (at := url.find("#")) >= 0 else ""


def _pairs(url: str) -> list[tuple[str, str]]:
    pairs = (pair.partition("=") for pair in _fragment(url).split("&"))
    return [(unquote(name), unquote(value)) for name, mark, value in pairs if mark]


def fragment_value(url: str, name: str) -> str | None:
    """The last value that the URL's fragment gives to `name`."""
    return dict(_pairs(url)).get(name)


def tracks_of(url: str) -> tuple[str, ...]:
    """The numbers or titles of the streams that the URL names."""
    return tuple(value for name, value in _pairs(url) if name == "track")


def check_fragment(url: str, applied: tuple[str, ...]) -> None:
    """Refuse a part of the fragment that asks for something and is not `applied`.

    Beside `t`, an unknown name is probably a misspelling. Elsewhere it is ignored, as
    sites keep their own notes in the fragments of images.
    """
    for name, _ in _pairs(url):
        if name not in applied and (name in _DIMENSIONS or "t" in applied):
            known = f" It may have only {', '.join(applied)}." if applied else ""
            raise ValueError(
                f"The URL's fragment has {name[:32]!r}, which is not supported for "
                f"this item.{known}"
            )


def uuid_of_part(uuid: str, url: str) -> str:
    """A caller's id for a file, made into one for the part that `url` names."""
    if not any(name in _DIMENSIONS for name, _ in _pairs(url)):
        return uuid
    fragment = f"#{_fragment(url)}"
    return uuid.removesuffix(fragment) + fragment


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
