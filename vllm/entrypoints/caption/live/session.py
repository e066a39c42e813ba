# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Run a live job's sources, each on a thread of its own."""

import contextvars
import math
import resource
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from ..job import CaptionError
from ..job.clip import Clip
from ..job.record import Record
from ..job.spec import CaptionJob
from ..outputs.jsonl import Output
from ..pieces.shot_finder import decoders_within
from ..pieces.splitter import Splitter
from ..pieces.splitting import ShotSplitting, Splitting, WindowSplitting
from ..runners.background import results_of
from ..runners.dispatch import Runner
from .backlog import Backlog
from .camera import Camera
from .cutter import Cutter, spread
from .following import Follower
from .history import History
from .inputs import Inputs, check_job
from .pump import Packet, Track
from .recordings import Recordings
from .short_files import ShortFiles
from .tasks import TaskRunner, Tasks

_LEAST_DELAY_SECONDS, _DELAY_WINDOWS = 10, 3


@dataclass(frozen=True)
class LiveOptions:
    """How a live job treats its inputs."""

    splitting: Splitting | None
    follows: bool = False
    max_delay: float | None = None
    keep: Collection[str] = ()
    """The columns that the lines are to have."""
    cuts: Path | None = None
    """Where to keep the cuts of whole files for later runs."""
    is_insecure: bool = False
    """Whether cameras' certificates go unchecked."""

    def __post_init__(self) -> None:
        if self.max_delay is not None and not 0 < self.max_delay < math.inf:
            raise ValueError("max_delay must be a number of seconds above 0")

    @property
    def windows(self) -> WindowSplitting | None:
        return self.splitting if isinstance(self.splitting, WindowSplitting) else None


def _allow_more_files(count: int) -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft >= 0:
        wanted = soft + count if hard < 0 else min(soft + count, hard)
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


class Session:
    """A live job. Give its `runner` and its `groups` to `caption_all`, and `close` it.

    With an `output` it goes on from that, and adds no file or window a second time.
    """

    def __init__(
        self,
        clips: list[Clip],
        options: LiveOptions,
        job: CaptionJob,
        runner: Runner,
        output: Output | None = None,
    ) -> None:
        inputs, windows = Inputs.of(clips, options.follows), options.windows
        check_job(job, bool(inputs.cameras))
        self._options, self._others = options, inputs.others
        length, stride = (windows.length, windows.stride) if windows else (1, 1)
        usual = max(_LEAST_DELAY_SECONDS, _DELAY_WINDOWS * length)
        self._backlog = Backlog(options.max_delay or usual, stride, len(inputs.cameras))
        self.runner = TaskRunner(runner, self._backlog)
        self._threads = list[threading.Thread]()
        with ExitStack() as stack:
            self._history = stack.enter_context(closing(History()))
            if output:
                self._history.read(output, job)
            files = stack.enter_context(closing(ShortFiles()))
            tasks = Tasks(job, options.keep, self._backlog, files)
            stack.callback(self._join)
            split = self._split(job, runner, stack)
            self._recordings = Recordings(tasks, self._history, split)
            leads = spread(len(inputs.cameras), stride)
            cutters = (Cutter(length, stride, False, early) for early in leads)
            self.cameras = [
                Camera(url, row, cutter, tasks, self._recorded, options.is_insecure)
                for (url, row), cutter in zip(inputs.cameras, cutters)
            ]
            shared = job.media, self._recordings, self._history, self._backlog.closed
            self.followers = [Follower(r, windows, *shared) for r in inputs.followed]
            stack.callback(self._stop)
            self._start()
            self._resources = stack.pop_all()

    def _split(
        self, job: CaptionJob, runner: Runner, stack: ExitStack
    ) -> Callable[..., Iterator[Clip]]:
        if (splitting := self._options.splitting) is None:
            return iter
        notes = decoders = None
        if isinstance(splitting, ShotSplitting):
            notes = self._options.cuts
            decoders = decoders_within(runner.spare_gpu_bytes())
        splitter = Splitter(splitting, job.media, notes, decoders)
        return stack.enter_context(closing(splitter)).pieces

    def _recorded(self, clip: Clip, track: Track, packets: Iterator[Packet]) -> None:
        assert self._options.windows is not None
        try:
            self._recordings.add_packets(self._options.windows, clip, track, packets)
        except ValueError as error:
            self._recordings.add_whole(
                "", replace(clip, fault=f"Cannot read it: {error}")
            )

    def _add_others(self) -> None:
        for clip in self._others:
            self._recordings.add_whole("", clip)

    def _start(self) -> None:
        """Raises `CaptionError` if there are only cameras, and none can be reached."""
        _allow_more_files(4 * len(self.cameras) + len(self.followers))
        runs = [c.run for c in self.cameras] + [f.run for f in self.followers]
        self._threads += map(self._thread, [*runs, self._add_others])
        self._thread(self._end_after_all)
        has_files = self.followers or not all(clip.fault for clip in self._others)
        if has_files or not self.cameras:
            return
        while not any(c.tried.is_set() and not c.fault for c in self.cameras):
            untried = [camera for camera in self.cameras if not camera.tried.is_set()]
            if untried:
                untried[0].tried.wait(0.1)
            elif all(camera.fault for camera in self.cameras):
                raise CaptionError("No camera can be reached")

    def _thread(self, work: Callable[[], None]) -> threading.Thread:
        def run() -> None:
            try:
                work()
            except BaseException as error:
                self._backlog.end(error)

        in_context = contextvars.copy_context().run
        thread = threading.Thread(target=in_context, args=[run], daemon=True)
        thread.start()
        return thread

    def _end_after_all(self) -> None:
        for thread in self._threads:
            thread.join()
        self._backlog.end()

    def groups(self) -> Iterator[list[Clip]]:
        return self._backlog.groups()

    def _stop(self) -> None:
        self._backlog.close()
        for camera in self.cameras:
            camera.interrupt()

    def _join(self) -> None:
        for thread in self._threads:
            # A camera may have been about to connect, and a disk may hang.
            for _ in range(50):
                thread.join(0.1)
                if not thread.is_alive():
                    break
                self._stop()

    def close(self) -> None:
        self._resources.close()

    def last_lines(self) -> list[Clip]:
        """Once it is closed: what was still to be told, and the gaps that were open."""
        gaps = filter(None, (camera.last_gap() for camera in self.cameras))
        return [*self._backlog.untold(), *gaps]


def live_results(
    clips: list[Clip], options: LiveOptions, job: CaptionJob, runner: Runner
) -> Iterator[Record]:
    """A session as a generator. Its cameras and its engine end when it is closed."""
    with closing(Session(clips, options, job, runner)) as session:
        yield from results_of(session.runner, job, session.groups())
