# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""What waits for the model, who goes next, and what is skipped when it is too slow."""

import math
import threading
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field

from msgspec.structs import replace

from ..job.clip import Clip
from .short_files import ShortFile

_LEAST_IN_FLIGHT = 4
_PATIENT_AHEAD = 2
_MOST_NOTES = 10_000
# A playlist gives a whole segment's windows at once.
_BURST_SECONDS = 30


@dataclass(eq=False)
class Task:
    """The questions about one window or file, as their lines will show them."""

    questions: list[Clip]
    file: ShortFile | None = None
    """What the model is given in their place."""
    made: float = field(default_factory=time.monotonic)
    sent: float | None = None
    """For a camera's window, when it went to the model."""
    place: int = 0
    """How many were in flight then, with itself."""

    def remove_file(self) -> None:
        if self.file:
            self.file.path.unlink(missing_ok=True)


def skipped(clip: Clip, word: str, why: str) -> Clip:
    return replace(clip, fault=why, learnt=(clip.learnt or {}) | {"skipped": word})


class Backlog:
    """Sources add tasks from their own threads, and `groups` gives them out in turn.

    Half of `max_delay` is for waiting here, and half for the model. A camera's window
    that has waited longer is skipped. While the model takes longer, fewer windows are
    sent at once, since they would only wait there instead.
    """

    def __init__(self, max_delay: float, stride: float, cameras: int) -> None:
        self._patience = max_delay / 2
        self._most_waiting = math.ceil((self._patience + _BURST_SECONDS) / stride)
        self._changed = threading.Condition()
        self._waiting: dict[str, deque[Task]] = {}
        """By source. The one that has gone longest without a turn is first."""
        self._hurried: set[str] = set()
        self._notes = deque[list[Clip]]()
        self._in_flight: dict[str, Task] = {}
        self._width, self._made = 0, time.monotonic()
        at_once = cameras * math.ceil(self._patience / stride)
        self._limit = max(_LEAST_IN_FLIGHT, at_once) if cameras else math.inf
        self._error: BaseException | None = None
        self._has_ended = False
        self.closed = threading.Event()

    @property
    def is_open(self) -> bool:
        """Whether the model is ready."""
        return self._width > 0

    @property
    def takes_lines(self) -> bool:
        """While an engine takes long to start, windows could only be skipped."""
        return self.is_open or time.monotonic() - self._made < self._patience

    def open(self, width: int) -> None:
        """The model takes so many tasks at once."""
        with self._changed:
            self._width = width
            self._changed.notify_all()

    def end(self, error: BaseException | None = None) -> None:
        """Nothing more will be added. An error ends the job at once."""
        with self._changed:
            self._has_ended, self._error = True, self._error or error
            self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            self.closed.set()
            self._changed.notify_all()

    def note(self, clips: list[Clip]) -> None:
        """Add clips with faults, which need no request and so overtake all tasks."""
        with self._changed:
            self._wait_while(self._notes, _MOST_NOTES)
            self._notes.append(clips)
            self._changed.notify_all()

    def offer(self, camera: str, task: Task) -> None:
        """Add a task that is skipped if it has to wait."""
        with self._changed:
            self._wait_while(self._notes, _MOST_NOTES)
            self._hurried.add(camera)
            self._queue_of(camera).append(task)
            self._skip_late(camera)
            self._changed.notify_all()

    def put(self, source: str, task: Task) -> None:
        """Add a task that is never skipped. Its source waits for room instead."""
        with self._changed:
            self._wait_while(queue := self._queue_of(source), _PATIENT_AHEAD)
            queue.append(task)
            self._changed.notify_all()

    def _wait_while(self, queue: deque[Task] | deque[list[Clip]], size: int) -> None:
        self._changed.wait_for(lambda: len(queue) < size or self.closed.is_set())

    def _queue_of(self, source: str) -> deque[Task]:
        if source not in self._waiting:
            self._waiting = {source: deque()} | self._waiting
        return self._waiting[source]

    def _skip_late(self, camera: str) -> None:
        queue, oldest = self._waiting[camera], time.monotonic() - self._patience
        while queue and (queue[0].made < oldest or len(queue) > self._most_waiting):
            (task := queue.popleft()).remove_file()
            why = "The model could not keep up with the cameras"
            if self.is_open:
                lines = [skipped(clip, "overload", why) for clip in task.questions]
                self._notes.append(lines)

    def groups(self) -> Iterator[list[Clip]]:
        """Each task's questions. Whoever asks them must then call `finish`."""
        while True:
            with self._changed:
                while (clips := self.take()) is None:
                    is_empty = not any(self._waiting.values())
                    if self.closed.is_set() or (self._has_ended and is_empty):
                        return
                    self._changed.wait(None if is_empty else self._patience / 10)
            yield clips

    def take(self) -> list[Clip] | None:
        """The next of `groups`, if one is due."""
        with self._changed:
            if clips := self._next():
                self._changed.notify_all()
            return clips

    def _next(self) -> list[Clip] | None:
        if self._error:
            raise self._error
        for camera in self._hurried:
            self._skip_late(camera)
        if self._notes:
            return self._notes.popleft()
        if len(self._in_flight) >= min(self._limit, self._width):
            return None
        for source, queue in self._waiting.items():
            if queue:
                self._waiting[source] = self._waiting.pop(source)
                task = queue.popleft()
                task.sent = time.monotonic() if source in self._hurried else None
                self._in_flight[task.questions[0].id] = task
                task.place = len(self._in_flight)
                return list(task.questions)
        return None

    def untold(self) -> list[Clip]:
        """The notes that nobody has taken."""
        with self._changed:
            return [clip for clips in self._notes for clip in clips]

    def task_of(self, questions: list[Clip]) -> Task:
        return self._in_flight[questions[0].id]

    def finish(self, task: Task) -> None:
        task.remove_file()
        with self._changed:
            if task.sent is not None:
                # At this task's pace, so many would have been answered in time.
                load = max(0.5, (time.monotonic() - task.sent) / self._patience)
                fitting = max(_LEAST_IN_FLIGHT, task.place / load)
                self._limit = (min if load > 1 else max)(self._limit, fitting)
            del self._in_flight[task.questions[0].id]
            self._changed.notify_all()
