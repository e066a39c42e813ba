# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Open each part of a video in turn, on the clock that it shares with its sound."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from vllm.multimodal.sources.byte_source import Content, Range
from vllm.multimodal.sources.clock import Clock, Floats, read_clock
from vllm.multimodal.sources.demuxing import format_name
from vllm.multimodal.sources.endings import is_cut_short
from vllm.multimodal.sources.parts import find_parts, part_of

from .opening import open_video

# The durations of other containers are FFmpeg's estimates.
_STATE_A_DURATION = ("asf", "avi", "flv", "matroska", "mov", "mxf")
_SLACK_SECONDS = 0.5


class VideoFile:
    """Nearly every file has one part, and timestamps that need no clock."""

    def __init__(self, data: Content, tracks: tuple[str, ...]) -> None:
        self.data, self.tracks = data, tracks
        self.extents = find_parts(data, tracks)
        """Where the parts that have pictures lie."""
        self.clock: Clock | None = None
        self._shifts: dict[Range, Floats] = {}
        self._has_unread_part = False
        if len(self.extents) > 1:
            self.read_clock()

    def read_clock(self) -> None:
        if self.clock is None:
            self.clock = read_clock(self.data, self.extents, self.tracks)
            parts = self.clock.parts
            self._shifts = {
                part.extent: part.video for part in parts if part.video.size
            }
            self._has_unread_part = not all(p.video.size or p.audio.size for p in parts)
            self.extents = list(self._shifts) or self.extents[:1]

    def shifts(self, extent: Range) -> Floats | None:
        """What `clock` adds to the timestamps of a part, if it has been read."""
        return self._shifts.get(extent)

    @contextmanager
    def open(self, extent: Range, probe: bool) -> Iterator[tuple[Content, Any]]:
        """Yield a part's bytes and its video stream."""
        with open_video(
            part := part_of(self.data, extent), probe, self.tracks
        ) as stream:
            yield part, stream

    @property
    def splices(self) -> list[float]:
        return self.clock.splices if self.clock else []

    def is_cut(self, stream: Any, start: float, seconds: float) -> bool:
        """`stream` is the first part's. The pictures last `seconds` from `start`."""
        container, name = stream.container, format_name(stream.container)
        parts = (part_of(self.data, extent) for extent in self.extents)
        if self._has_unread_part or any(is_cut_short(part, name) for part in parts):
            return True
        # What lies before the first keyframe gives no pictures, but is not missing.
        seconds += max(0, start - max(0, container.start_time or 0) / 1e6)
        if name == "avi" and stream.duration:
            stated = float(stream.duration * stream.time_base)
            return stated > seconds + _SLACK_SECONDS
        # A header's duration covers every stream, and may count from time zero.
        stated = ((container.duration or 0) - max(0, container.start_time or 0)) / 1e6
        is_stated = name in _STATE_A_DURATION and len(container.streams) == 1
        return is_stated and stated > seconds * 1.1 + _SLACK_SECONDS
