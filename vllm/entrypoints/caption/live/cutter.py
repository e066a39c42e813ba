# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Cut a stream of frames into windows, as they arrive. No I/O."""

import heapq
import math
import statistics
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

from vllm.multimodal.video_decoders.bitstreams.base import (
    CLOSED_ENTRY,
    DECODABLE_LEADING,
    ENTRY,
    SECOND_FIELD,
)

from .frames import Frame
from .pump import TICKS

_MILLISECOND = TICKS // 1000
# H.264 and HEVC let at most so many pictures overtake another.
_MOST_REORDERED, _USUALLY_REORDERED = 16, 2
_REORDERING = TICKS // 2
_LEAST_JUMP, _JUMP_STEPS, _FIRST_JUMP = 2 * TICKS, 4, 60 * TICKS
_LONGEST_GROUP_MINUTES = 5
_CAMERAS_AT_ONCE = 8


@dataclass(frozen=True)
class Window:
    """A stretch of a stream. Its times are milliseconds on the stream's clock."""

    start: int
    end: int
    times: list[int]
    """Of the frames that lie in it, in order. There is at least one."""
    following: int
    """The next frame's time, or where the last one stops being shown."""
    frames: list[Frame]
    """In decoding order, from a keyframe. They hold those of `times`, and more."""
    zero: int
    """The `Frame.time` at which the clock stood at 0."""

    def time_of(self, frame: Frame) -> int:
        return _milliseconds(frame.time - self.zero)


def _milliseconds(ticks: int) -> int:
    return (ticks + _MILLISECOND // 2) // _MILLISECOND


def is_decodable(frame: Frame, entry: Frame) -> bool:
    """Whether it gives a picture when decoding starts at `entry`."""
    needs_no_more = entry.flags & CLOSED_ENTRY or frame.flags & DECODABLE_LEADING
    return frame.time >= entry.time or bool(needs_no_more)


def _shape(frame: Frame) -> str:
    header = frame.header
    return f"{header.width}x{header.height} {header.pix_fmt}" if header else ""


def spread(cameras: int, stride: float) -> list[float]:
    """How `early` each camera's windows are to end, so that few end together.

    Else a GPU would get them all at once, and answer the last a whole stride late.
    """
    turns = max(1, min(math.ceil(cameras / _CAMERAS_AT_ONCE), math.floor(stride)))
    return [stride * (number % turns) / turns for number in range(cameras)]


class Cutter:
    """Gives each window once all its frames have come, in whichever order they do.

    Windows start at the first frame, and again after each break. A camera's are on its
    own clock. A recording's clock starts at 0, and runs on through its breaks.
    """

    def __init__(
        self, length: float, stride: float, is_recording: bool, early: float = 0
    ) -> None:
        """The first window after each break ends so many seconds `early`."""
        self._early, self._first = round(1000 * early), 0
        self._length = max(1, round(1000 * length))
        self._stride = max(1, round(1000 * stride))
        self._is_recording = is_recording
        self._held: list[Frame] = []
        self._unsettled: list[int] = []
        """A heap of the times before which a frame may still come."""
        self._times = deque[int]()
        self._advances = deque[int](maxlen=16)
        self._depth = _USUALLY_REORDERED
        self._newest = self._start = 0
        self.zero = self.end = 0
        """As in a `Window`: the clock's zero, and where the finished frames ended."""
        self._settled: int | None = None
        self._step = TICKS // 25

    @property
    def is_idle(self) -> bool:
        """Whether it waits for a keyframe."""
        return not self._held

    def break_before(self, frame: Frame) -> str | None:
        """Why the frame does not continue the others. If so, `finish` those first."""
        if not self._held:
            return None
        entry, advance = self._held[0], frame.time - self._newest
        if frame.flags & ENTRY and _shape(frame) != _shape(entry):
            return f"its pictures changed from {_shape(entry)} to {_shape(frame)}"
        usual = statistics.median_low(self._advances) if self._advances else None
        if advance > 0:
            self._advances.append(advance)
        reach = 0 if frame.flags & ENTRY else max(_LEAST_JUMP, 2 * (usual or TICKS * 8))
        if advance <= -reach:
            return "its clock went back"
        if self._is_recording:
            return None
        if advance > (max(_LEAST_JUMP, _JUMP_STEPS * usual) if usual else _FIRST_JUMP):
            return f"its clock jumped ahead by {advance / TICKS:.1f} s"
        lead = min(self._start * _MILLISECOND + self.zero, frame.time) - entry.time
        if self._settled is not None and lead > _LONGEST_GROUP_MINUTES * 60 * TICKS:
            return f"it sent no keyframe for {_LONGEST_GROUP_MINUTES} minutes"
        return None

    def add(self, frame: Frame) -> Iterator[Window]:
        if not self._held:
            if not frame.flags & ENTRY:
                return
            self._newest = frame.time
        if frame.header and frame.header.reorder_depth:
            self._depth = max(self._depth, frame.header.reorder_depth)
        self._held.append(frame)
        if frame.flags & SECOND_FIELD or not is_decodable(frame, self._held[0]):
            return
        if self._settled is not None and frame.time <= self._settled:
            frame.time = self._settled + 1  # Its window may have gone already.
        self._newest = max(self._newest, frame.time)
        heapq.heappush(waiting := self._unsettled, frame.time)
        while len(waiting) > _MOST_REORDERED or (
            len(waiting) > self._depth and self._newest - waiting[0] >= _REORDERING
        ):
            yield from self._settle(heapq.heappop(waiting))
        if frame.flags & ENTRY and self._settled is not None:
            self._forget()

    def finish(self) -> Iterator[Window]:
        """The last windows, which end with the last frame."""
        while self._unsettled:
            yield from self._settle(heapq.heappop(self._unsettled))
        if self._settled is not None:
            last = _milliseconds(self._settled - self.zero)
            shown_until = _milliseconds(self._settled + self._step - self.zero)
            self.end = max(shown_until, last + 1)
            if self._start <= last:
                yield self._window(min(self.end, self._start + self._length), self.end)
        self._held, self._settled = [], None
        self._times.clear()

    def _settle(self, ticks: int) -> Iterator[Window]:
        """Take the next frame in display order."""
        if self._settled is None:
            from_end = ticks - self.end * _MILLISECOND
            self.zero = from_end if self._is_recording else min(0, ticks)
            self._first = _milliseconds(ticks - self.zero)
            self._start = self._first - self._early
        elif self._times and ticks - self._settled > _MILLISECOND:
            # A stream that breaks off lacks some of its last frames.
            step = ticks - self._settled
            self._step = step if len(self._times) == 1 else min(step, self._step)
        self._settled, time = ticks, _milliseconds(ticks - self.zero)
        while (late := time - self._start - self._length) >= 0:
            if self._times:
                yield self._window(self._start + self._length, time)
            self._start += self._stride * (
                1 if self._times else late // self._stride + 1
            )
            while self._times and self._times[0] < self._start:
                self._times.popleft()
            self._forget()
        if time >= self._start:
            self._times.append(time)

    def _window(self, end: int, following: int) -> Window:
        times, frames = list(self._times), list(self._held)
        start = max(self._start, self._first)
        return Window(start, end, times, following, frames, self.zero)

    def _forget(self) -> None:
        """Drop the groups of pictures that no later window needs."""
        assert self._settled is not None
        start = min(self._start * _MILLISECOND + self.zero, self._settled)
        for at in range(len(self._held) - 1, 0, -1):
            if self._held[at].flags & ENTRY and self._held[at].time <= start:
                del self._held[:at]
                return
