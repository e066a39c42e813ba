# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Keep one camera connected, and account for all its time: in windows, or in gaps."""

import secrets
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from datetime import UTC, datetime
from itertools import count

from msgspec.structs import replace

from ..job.clip import Clip
from ..job.progress import say
from .addresses import kind_of_stream
from .backlog import skipped
from .connection import Connection, Lost
from .cutter import Cutter, Window
from .frames import Frame, frames_of
from .pump import TICKS, Packet, Track
from .tasks import Tasks
from .wall_clock import WallClock

Recorded = Callable[[Clip, Track, Iterator[Packet]], None]

_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.5, 8.0
# Many cameras lock an account after a few wrong passwords.
_REFUSED_PAUSE_SECONDS = 60.0
_GAP_LINE_SECONDS = 60.0
_REMEMBERED_FRAMES = 4096


def _utc(seconds: float) -> str:
    moment = datetime.fromtimestamp(round(seconds, 3), UTC)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


class Camera:
    """`run` it on a thread of its own. `clip` is its row, which has no password."""

    def __init__(
        self,
        url: str,
        clip: Clip,
        cutter: Cutter,
        tasks: Tasks,
        recorded: Recorded,
        is_insecure: bool,
    ) -> None:
        """`recorded` takes over a playlist that proves to be a finished recording."""
        self._url, self._clip, self._cutter = url, clip, cutter
        self._is_insecure = is_insecure
        self._tasks, self._backlog, self._recorded = tasks, tasks.backlog, recorded
        self.name, self.state = clip.id, "connecting"
        self.tried = threading.Event()
        """It is set once its first connection has been made, or has failed."""
        self.fault: str | None = None
        """Why it has never been reached."""
        self._news = ""
        self._connection: Connection | None = None
        self._has_been_live, self._pause = False, _FIRST_PAUSE_SECONDS
        self._run, self._numbers = secrets.token_hex(6), count()
        self._wall = WallClock()
        self._until = 0.0, time.time()
        """Where its lines end so far, on its own clock and in UTC."""
        self._cause: str | None = None
        """Why there is a gap from there on, if there is."""
        self._seen: dict[tuple[int, int], None] = {}

    def interrupt(self) -> None:
        if self._connection:
            self._connection.interrupt()

    def run(self) -> None:
        while not self._backlog.closed.is_set():
            try:
                return self._read()
            except Lost as lost:
                if self._backlog.closed.is_set():
                    return
                self._lose(lost)
                pause = _REFUSED_PAUSE_SECONDS if lost.is_refusal else self._pause
            self._backlog.closed.wait(pause)
            self._pause = min(2 * self._pause, _LONGEST_PAUSE_SECONDS)

    def _read(self) -> None:
        """Raises `Lost`, unless it has read a recording to its end."""
        try:
            self._connection = connection = Connection(self._url, self._is_insecure)
        except OSError as error:
            raise Lost(f"no process can be started to read it: {error}") from None
        with closing(connection):
            track, self.fault = connection.track(), None
            self.tried.set()
            if track.is_finished and not self._has_been_live:
                self.state, self._cause = "recorded", None
                return self._recorded(self._clip, track, connection.packets())
            if not track.is_finished:
                self._has_been_live = True
                self._cut(track, connection)
        raise Lost("its stream ended")

    def _cut(self, track: Track, connection: Connection) -> None:
        def packets() -> Iterator[Packet]:
            for packet in connection.packets():
                if self._cutter.is_idle:
                    self._tell_long_gap()
                yield packet

        self.state = "waiting for a keyframe"
        frames = frames_of(track, packets())
        if kind_of_stream(self._url) == "hls":
            frames = self._unseen(frames)
        try:
            for frame in frames:
                if cause := self._cutter.break_before(frame):
                    self._finish(track)
                    self._cause, self.state = cause, "waiting for a keyframe"
                    self._say(cause)
                self._wall.note(frame.time / TICKS, time.time())
                for window in self._cutter.add(frame):
                    self._offer(track, window)
                if self.state != "live" and not self._cutter.is_idle:
                    self.state = "live"
        finally:
            self._finish(track)

    def _unseen(self, frames: Iterator[Frame]) -> Iterator[Frame]:
        """A playlist that has stalled still lists what the last connection read."""
        seen, is_old = self._seen, True
        for frame in frames:
            mark = frame.time, hash(frame.data)
            if is_old := is_old and mark in seen:
                continue
            seen[mark] = None
            if len(seen) > _REMEMBERED_FRAMES:
                del seen[next(iter(seen))]
            yield frame

    def _finish(self, track: Track) -> None:
        had_frames = not self._cutter.is_idle
        for window in self._cutter.finish():
            self._offer(track, window)
        if had_frames:
            # With a long stride, the pictures may have gone on behind the last window.
            end = self._cutter.end / 1000
            self._until = end, end + self._offset(self._cutter.zero)
        self._wall = WallClock()

    def _say(self, news: str) -> None:
        if news != self._news:
            say(f"{self.name}: {news}")
        self._news = news

    def _lose(self, lost: Lost) -> None:
        cause = f"{str(lost)[0].lower()}{str(lost)[1:]}"
        if not self.tried.is_set():
            self.fault = cause
            self.tried.set()
        self._say(cause)
        self._cause, self.state = self._cause or cause, f"down: {cause}"
        if self._tell_long_gap():
            self._cause = cause

    def _line(self, kind: str, start: float, end: float, offset: float) -> Clip:
        """`offset` leads from the camera's clock to UTC."""
        times = {"start_utc": _utc(start + offset), "end_utc": _utc(end + offset)}
        return replace(
            self._clip,
            id=f"{self.name}#{kind}={self._run}-{next(self._numbers)}",
            source_id=self.name,
            start=round(start, 3),
            end=round(end, 3),
            learnt={"camera": self.name, **times},
        )

    def _offset(self, zero: int) -> float:
        return round(self._wall.offset() + zero / TICKS, 3)

    def _offer(self, track: Track, window: Window) -> None:
        offset = self._offset(window.zero)
        start, end = window.start / 1000, window.end / 1000
        if self._cause:
            self._tell_gap(start + offset)
            self._say("it is live again")
        self._cause, self._until = None, (end, end + offset)
        self._pause = _FIRST_PAUSE_SECONDS
        if self._backlog.takes_lines and not self._backlog.closed.is_set():
            questions = self._tasks.questions(self._line("window", start, end, offset))
            if task := self._tasks.of_window(questions, track, window, window.start):
                self._backlog.offer(self.name, task)

    def _gap(self, until: float) -> Clip:
        clock, since = self._until
        end = clock + max(0, until - since)
        self._until = end, max(since, until)
        line = self._line("gap", clock, end, since - clock)
        kept = line.columns and {
            name: cell
            for name, cell in line.columns.items()
            if name in self._tasks.keep or "*" in self._tasks.keep
        }
        why = f"The camera gave no pictures: {self._cause}"
        return skipped(replace(line, columns=kept or None), "gap", why)

    def _tell_gap(self, until: float) -> None:
        gap = self._gap(until)
        if self._backlog.takes_lines:
            self._backlog.note([gap])

    def _tell_long_gap(self) -> bool:
        """A gap that lasts gets a line each minute, and not only when it is over."""
        if is_long := time.time() - self._until[1] >= _GAP_LINE_SECONDS:
            self._cause = self._cause or "it sent no keyframe"
            self._tell_gap(time.time())
        return is_long

    def last_gap(self) -> Clip | None:
        """Once `run` has ended, the gap that it was in."""
        is_in_gap = self._cause and self._backlog.is_open
        return self._gap(time.time()) if is_in_gap else None
