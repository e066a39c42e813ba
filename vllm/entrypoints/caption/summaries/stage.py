# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Ask for the summaries that are missing or outdated, once all pieces have lines."""

import tempfile
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path

from ..job.clip import Clip
from ..job.record import Record
from ..job.spec import SUMMARY, CaptionJob
from ..outputs.jsonl import Output
from ..resuming.resume import Retries
from ..resuming.tally import Tally
from ..runners.background import results_of
from ..runners.dispatch import Runner
from .notes import Key, Recording, as_text, gathered, key_of, survey


class Summaries:
    """A stage. It must be the last, and be told of each result through `note`."""

    def __init__(
        self,
        job: CaptionJob,
        stack: ExitStack,
        output: Output | None = None,
        retries: Retries | None = None,
    ) -> None:
        """Without an `output`, it keeps the results in a temporary file."""
        self._job, self._retries = job.asking(SUMMARY), retries or Retries()
        self._keeps_lines = output is None
        if output is None:
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            output = stack.enter_context(Output(Path(folder, "lines")))
        self._output = output
        self._changed, self._open, self._is_closed = threading.Condition(), 0, False
        stack.callback(self._close)
        self.tally = Tally()
        """Of the summaries, new and old."""

    def _close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()

    def note(self, record: Record) -> None:
        """Count a result, after it has been stored."""
        if record.summarizes is not None:
            self.tally.add(record)
            return
        if self._keeps_lines:
            self._output.append(record)
        with self._changed:
            self._open -= 1
            self._changed.notify_all()

    def after(self, groups: Iterable[list[Clip]]) -> Iterator[list[Clip]]:
        """The groups, and when each has its results, a clip for each summary."""
        for questions in groups:
            with self._changed:
                self._open += len(questions)
            yield questions
        with self._changed:
            self._changed.wait_for(lambda: not self._open or self._is_closed)
        if not self._is_closed:
            yield from self._due()

    def results(
        self, runner: Runner, job: CaptionJob, groups: Iterable[list[Clip]]
    ) -> Iterator[Record]:
        """As `results_of`, with the summaries at the end."""
        with closing(results_of(runner, job, self.after(groups))) as records:
            for record in records:
                self.note(record)
                yield record

    def _holds(self, line: Record, recording: Recording) -> bool:
        if line.notes_sha256 != recording.notes_sha256:
            return False
        if line.error is not None:
            return not self._retries.failed and line.prompt == self._job.prompt
        is_cut = self._retries.truncated and line.finish_reason == "length"
        return not is_cut and line.prompt == self._job.prompt

    def _due(self) -> Iterator[list[Clip]]:
        """Remove the summaries that are outdated, and give a clip for each new one."""
        recordings = survey(self._output.numbered_records())
        outdated, counts = set[int](), dict[Key, int]()
        for key, recording in recordings.items():
            kept = None
            for number, line in recording.summaries:
                if kept is None and self._holds(line, recording):
                    self.tally.add(kept := line)
                else:
                    outdated.add(number)
            if kept is None and recording.lines:
                counts[key] = recording.lines
        if outdated:
            self._output.remove(outdated)
        for lines in gathered(self._output.records(), counts) if counts else ():
            yield [self._clip(lines, recordings[key_of(lines[0])])]

    def _clip(self, lines: list[Record], recording: Recording) -> Clip:
        first, names = lines[0], {line.source_id or line.id for line in lines}
        name = names.pop() if len(names) == 1 else first.recording
        learnt = {
            "prompt": self._job.prompt,
            "prompt_source": "summary",
            "question": None,
            "summarizes": len({(line.start, line.end) for line in lines}),
            "notes_sha256": recording.notes_sha256,
        }
        return Clip(
            f"{name}{SUMMARY}",
            first.path,
            prompt=as_text(lines),
            question=SUMMARY,
            source_id=name,
            version=first.file_version,
            learnt=learnt,
        )
