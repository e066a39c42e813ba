# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Caption files exactly once, whether they are read whole or as they grow."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain, groupby

from msgspec.structs import replace

from ..job.clip import Clip
from ..job.file_version import FileVersion
from ..job.time_ranges import narrowed, piece_id
from ..pieces.splitting import WindowSplitting
from ..storage.versions import Versions, is_local
from .cutter import Cutter, Window
from .frames import Frame, frames_of
from .history import History
from .pump import TICKS, Packet, Track
from .tasks import Tasks

Split = Callable[[Iterable[Clip]], Iterable[Clip]]

_NAMING_SECONDS = 10


class Recordings:
    """Adds what `history` lacks to the backlog, and waits while that is full."""

    def __init__(self, tasks: Tasks, history: History, split: Split) -> None:
        self._tasks, self._history, self._split = tasks, history, split
        self._versions = Versions()

    def add_whole(self, source: str, clip: Clip) -> None:
        """`source` is whose turns it takes."""
        if not clip.fault and is_local(clip):
            with suppress(OSError):  # Its line will say why it cannot be read.
                clip = self._marked(clip, *self._identify(clip))
        for piece in self._split([clip]):
            if self._tasks.backlog.closed.is_set():
                return
            if piece.fault:
                piece.learnt = {"file_version": clip.version}
            asked = self._tasks.questions(piece)
            self._history.add(new := [c for c in asked if not self._history.has(c)])
            if task := self._tasks.of_file(new):
                self._tasks.backlog.put(source, task)

    def _identify(
        self, clip: Clip
    ) -> tuple[FileVersion, Callable[[FileVersion], bool]]:
        now = self._versions.of(clip)
        now = now._replace(sample=self._versions.sample(clip, now.size))

        def is_same(old: FileVersion) -> bool:
            # A copy has only a new time.
            is_alike = old.stamp == now.stamp or old.sample == now.sample
            return old.size == now.size and is_alike

        return now, is_same

    def _marked(
        self, clip: Clip, version: FileVersion, is_same: Callable[[FileVersion], bool]
    ) -> Clip:
        mark = self._history.mark_of(clip.source_id or clip.id, version, is_same)
        source_id = clip.source_id and clip.source_id + mark
        return replace(
            clip, id=clip.id + mark, source_id=source_id, version=str(version)
        )

    def add_packets(
        self,
        windows: WindowSplitting,
        clip: Clip,
        track: Track,
        packets: Iterator[Packet],
    ) -> None:
        """A recording from its start. As its size changes, its first frames name it."""
        frames = frames_of(track, packets)
        first, digest = list[Frame](), hashlib.sha256()
        naming = TICKS * min(windows.length, _NAMING_SECONDS)
        for frame in frames:
            first.append(frame)
            if abs(frame.time - first[0].time) > naming:
                break
            digest.update(frame.data)
        if not first:
            raise ValueError("it has no frames")
        version = FileVersion(-1, digest.hexdigest()[:16])
        is_this_file = self._identify(clip)[1] if is_local(clip) else version.__eq__
        clip = self._marked(clip, version, lambda v: v == version or is_this_file(v))
        cutter = Cutter(windows.length, windows.stride, is_recording=True)
        for frame in chain(first, frames):
            ended = list(cutter.finish()) if cutter.break_before(frame) else []
            for window in chain(ended, cutter.add(frame)):
                self._add_window(clip, track, window)
        for window in cutter.finish():
            self._add_window(clip, track, window)

    def _add_window(self, clip: Clip, track: Track, window: Window) -> None:
        if self._tasks.backlog.closed.is_set():
            return

        def questions_from(start: float) -> list[Clip]:
            piece = narrowed(clip, start, window.end / 1000)
            return self._tasks.questions(replace(piece, id=piece_id(piece)))

        asked = questions_from(window.start / 1000)
        starts = list(map(self._history.covered_until, asked))
        for start, places in groupby(range(len(asked)), starts.__getitem__):
            if (since := round(1000 * start)) > window.times[-1]:
                continue
            rest = questions_from(start)
            self._history.add(new := [rest[place] for place in places])
            if task := self._tasks.of_window(new, track, window, since):
                self._tasks.backlog.put(clip.id, task)
