# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Turn windows and files into tasks, and the model's answers into their lines."""

import dataclasses
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager
from dataclasses import dataclass

from msgspec.structs import replace

from ..job.clip import Clip
from ..job.record import Record
from ..job.spec import CaptionJob
from ..requests.questions import questions_about
from ..runners.dispatch import Asker, PutOff, Runner, Write
from .backlog import Backlog, Task
from .cutter import Window
from .pump import Track
from .short_files import ShortFile, ShortFiles


@dataclass(frozen=True)
class Tasks:
    """What all the sources of a job share, to add their work to its backlog."""

    job: CaptionJob
    keep: Collection[str]
    """The columns that the lines are to have."""
    backlog: Backlog
    files: ShortFiles

    def questions(self, clip: Clip) -> list[Clip]:
        return questions_about(clip, self.job, self.keep)

    def of_file(self, questions: list[Clip]) -> Task | None:
        """A task for those that can be asked. The others get their lines at once."""
        if faulty := [clip for clip in questions if clip.fault]:
            self.backlog.note(faulty)
        askable = [clip for clip in questions if not clip.fault]
        return Task(askable) if askable else None

    def of_window(
        self, questions: list[Clip], track: Track, window: Window, start: int
    ) -> Task | None:
        """The same, about the window's frames from the millisecond `start` on."""
        if task := self.of_file(questions):
            try:
                task.file = self.files.write(track, window, start)
            except OSError as error:
                fault = f"Cannot write it to a temporary file: {error}"
                return self.of_file([replace(c, fault=fault) for c in task.questions])
        return task


def _restated(record: Record, clip: Clip, file: ShortFile) -> Record:
    """The result for a short file, as that of the window that it holds."""
    times = record.timestamps and [
        max(round(time + file.origin, 3), clip.start or 0) for time in record.timestamps
    ]
    return dataclasses.replace(
        record,
        path=clip.path,
        start=clip.start,
        end=clip.end,
        timestamps=times,
        file_version=clip.version,
        error=record.error and record.error.replace(str(file.path), clip.path),
    )


class _TaskAsker:
    def __init__(self, asker: Asker, backlog: Backlog) -> None:
        self._asker, self._backlog = asker, backlog
        # The backlog never fills the last place, so gaps and skips always get through.
        self.width = asker.width + 1

    async def try_asking(self, questions: list[Clip], write: Write) -> None:
        task = self._backlog.task_of(questions)
        shown, file = {clip.id: clip for clip in questions}, task.file

        def write_line(record: Record) -> None:
            write(_restated(record, shown[record.id], file) if file else record)

        if file:
            times = {"start": file.start, "end": file.end, "version": None}
            questions = [replace(c, path=str(file.path), **times) for c in questions]
        try:
            if down := await self._asker.try_asking(questions, write_line):
                await self._asker.wait_out(down, questions, write_line)
        finally:
            self._backlog.finish(task)

    async def wait_out(self, down: PutOff, questions: list[Clip], write: Write) -> None:
        await self._asker.wait_out(down, questions, write)


class TaskRunner:
    """A runner that asks about a backlog's short files, and tells it what is done."""

    def __init__(self, runner: Runner, backlog: Backlog) -> None:
        self._runner, self._backlog = runner, backlog
        self.model, self.spare_gpu_bytes = runner.model, runner.spare_gpu_bytes

    @asynccontextmanager
    async def connected(self, job: CaptionJob) -> AsyncIterator[Asker]:
        async with self._runner.connected(job) as asker:
            self._backlog.open(asker.width)
            yield _TaskAsker(asker, self._backlog)
