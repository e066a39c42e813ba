# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The part of a file that a clip is: its times or bytes, its id and its URL."""

import datetime
import math
from decimal import Decimal

import regex as re
from msgspec.structs import replace

from vllm.utils.media_fragments import time_range_of

from .clip import Clip
from .paths import clip_path, is_url

# 1,500 may be a second and a half, or 25 minutes.
_TIME = re.compile(
    r"(?a)(?!\d+,\d{3}$)(?:(\d+) days?,? (?=\d+:\d\d:))?"
    r"(?:(?:(\d+):(?=[0-5]?\d:))?(\d+):(?=[0-5]\d\b))?"
    r"(\d+(?:[.,]\d*)?(?:[eE][-+]?\d\d?)?|\.\d+) ?s?"
)
# As pandas, NumPy and R write a cell that has no value.
_NO_TIME = ("", "nan", "nat", "na")
_BYTES = re.compile(r"(?as)([^#]*)#(?:.*&)?bytes=(\d+)-(\d+)(?:&.*)?")


def seconds_in(cell: object) -> float | None:
    """Seconds or a clock's form, or None for an empty cell. Raises `ValueError`."""
    if isinstance(cell, str) and cell.replace(".", "", 1).isdecimal():
        cell = float(cell)
    if isinstance(cell, float) and 0 <= cell < math.inf:
        return round(cell, 3)
    if isinstance(cell, datetime.time):
        cell = cell.isoformat()
    elif isinstance(cell, datetime.timedelta):
        cell = cell.total_seconds()
    if cell is None or cell != cell or str(cell).strip().lower() in _NO_TIME:
        return None
    if isinstance(cell, str) and (found := _TIME.fullmatch(cell.strip())):
        days, hours, minutes, seconds = (
            float(n.replace(",", ".")) for n in found.groups("0")
        )
        return round(3600 * (24 * days + hours) + 60 * minutes + seconds, 3)
    if isinstance(cell, float | int | Decimal) and 0 <= float(cell) < math.inf:
        return round(float(cell), 3)
    raise ValueError(f"{cell!r} is not a time. Write seconds, M:SS or H:MM:SS")


def end_after(start: object, duration: object) -> float | None:
    """The end that two cells give, if the second is not empty. Raises `ValueError`."""
    length = seconds_in(duration)
    return None if length is None else (seconds_in(start) or 0) + length


def _text(time: float) -> str:
    return f"{time:.3f}".rstrip("0").rstrip(".")


def fragment(clip: Clip) -> str:
    """`#t=START,END`, as in W3C Media Fragments, or nothing for a whole file."""
    if clip.start is None:
        return ""
    end = "" if clip.end is None else f",{_text(clip.end)}"
    return f"#t={_text(clip.start)}{end}"


def _without_range(name: str) -> str:
    """A URL or an id, less the time range in its last fragment."""
    start, _, last = name.rpartition("#")
    if not start or "t=" not in last:
        return name
    others = "&".join(pair for pair in last.split("&") if not pair.startswith("t="))
    return f"{start}#{others}" if others else start


def _range_in(url: str) -> tuple[float, float | None]:
    """The stretch that a server would read for it. Raises `ValueError`."""
    if (found := time_range_of(url)) is None:
        raise ValueError("its time range cannot be read")
    return round(found.start, 3), None if found.end == math.inf else round(found.end, 3)


def _narrow(clip: Clip, start: float, end: float | None) -> None:
    if end is not None and end <= start:
        raise ValueError(f"it ends at {end:g} s, but starts at {start:g} s")
    if not clip.source_id:
        clip.source_id = _without_range(clip.id) if "#" in clip.id else clip.id
    clip.start, clip.end = start, end


def narrowed(clip: Clip, start: float, end: float | None) -> Clip:
    """The clip, under its own id, for this stretch alone. Raises `ValueError`."""
    _narrow(clip := replace(clip), start, end)
    return clip


def piece_id(clip: Clip) -> str:
    return f"{clip.source_id}{fragment(clip)}"


def with_range(clip: Clip, start: object = None, end: object = None) -> Clip:
    """Give a new clip the stretch that its row's cells name, or else its URL.

    Raises `ValueError`, and then leaves the clip as it was.
    """
    first, last, path = seconds_in(start), seconds_in(end), clip.path
    member = None
    if "#" in path and is_url(path):
        if (plain := _without_range(path)) != path:
            if (first, last) != (None, None):
                raise ValueError("both its URL and its cells give a time range")
            (first, last), path = _range_in(path), clip_path(plain)
        if found := _BYTES.fullmatch(path):
            offset, stop = int(found[2]), int(found[3]) + 1
            if stop <= offset:
                raise ValueError("its range of bytes ends before it starts")
            member = clip_path(found[1]), offset, stop - offset
    if first is not None or last is not None:
        _narrow(clip, first or 0.0, last)
        # A URL with both kinds of range is a good id as it is.
        if clip.id == clip.path and not (member and path != clip.path):
            clip.source_id = path
            clip.id = piece_id(clip)
    clip.path, clip.stored_in = path, member or clip.stored_in
    return clip
