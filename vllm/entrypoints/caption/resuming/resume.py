# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Go on from an output: tick off the lines that stay, and clear those to be redone."""

from concurrent.futures import Executor, Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import compress
from operator import attrgetter

import numpy as np

from ..job import CaptionError
from ..job.clip import Clip
from ..job.credentials import may_hold_credentials, token_of, without_credentials
from ..job.file_version import FileVersion
from ..job.progress import say
from ..job.spec import CaptionJob
from ..outputs.briefs import Brief
from ..outputs.jsonl import Output
from .clip_list import Rows
from .conflicts import conflict_of, other_file
from .freshness import Unchanged, Verdict
from .ledger import UNLIKE, UNLISTED, Ledger
from .views import ViewsFreshness

_JOB_FIELDS = attrgetter(
    *("model", "schema_sha256", "system_prompt", "question", "media", "split"),
    *("speech_model", "prompt_source", "prompt"),
)
_LOOKERS = 32

_Doubt = tuple[int, Brief, int, Clip]
"""A line's number, the line, and its clip's row and clip."""


class _Refused(Exception):
    """The output holds a caption of another job. The text says which."""


@dataclass(frozen=True)
class Retries:
    """Which results the user wants to have done again."""

    failed: bool = False
    truncated: bool = False


class _Reading:
    """One pass over an output, which decides what becomes of each line.

    A line may show something that bears on earlier ones. Then another pass is needed.
    """

    def __init__(
        self, ledger: Ledger, job: CaptionJob, retries: Retries, has_all_pieces: bool
    ) -> None:
        self._ledger, self._job, self._retries = ledger, job, retries
        self._has_all_pieces = has_all_pieces
        self._conflicts: dict[object, str | None] = {}
        self._freshness, self._unchanged = ViewsFreshness(), Unchanged(ledger)
        self.redone: set[int] = set()
        """The numbers of the lines that go."""
        self.outdated = self.unchecked = 0
        self.mistaken: set[str] = set()
        """The stored URLs that name another clip now than in their lines."""
        self.resized: set[str] = set()
        """The recordings whose lines have no version, but are of other pieces."""

    def fits(self, line: Brief) -> bool:
        line = self._ledger.as_current(line)
        found = self._ledger.find(line.id)
        return conflict_of(self._job, line, found[1] if found else None) is None

    def read(self, output: Output, skipped: set[int]) -> None:
        self.redone, self.outdated, self.unchecked = set(skipped), 0, 0
        pool = ThreadPoolExecutor(_LOOKERS)
        try:
            for numbers, lines in output.briefs():
                if not lines:
                    continue
                rows = self._ledger.rows_of(lines)
                doubts, unlisted = list[_Doubt](), list[tuple[int, Brief]]()
                for at in self._tick_the_plain(lines, rows, pool):
                    if numbers[at] not in skipped:
                        self._sort(
                            numbers[at], lines[at], int(rows[at]), doubts, unlisted
                        )
                if unlisted:
                    self._sort_unlisted(unlisted, doubts)
                self._settle_doubts(doubts, pool)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _tick_the_plain(
        self, lines: list[Brief], rows: Rows, pool: Executor
    ) -> list[int]:
        """Tick off the captions that plainly still hold, and give the others' places.

        Nearly all lines are such, and this is many times as fast as judging each.
        """
        jobs = list(map(_JOB_FIELDS, lines))
        is_one_job = jobs.count(jobs[0]) == len(jobs)
        suspects = lines[:1] if is_one_job else dict(zip(jobs, lines)).values()
        if not len(self._ledger) or any(map(self._conflict_with_job, suspects)):
            return list(range(len(lines)))
        are_plain = np.array([x.error is None and bool(x.caption) for x in lines], bool)
        are_plain &= rows >= 0
        if self.resized:
            are_plain &= [line.path not in self.resized for line in lines]
        are_cut = np.array([x.finish_reason == "length" for x in lines], bool)
        if self._retries.truncated:
            are_plain &= ~are_cut
        plain = list(compress(lines, are_plain.tolist()))
        are_plain[are_plain] = self._unchanged.among(plain, rows[are_plain], pool)
        self._ledger.tick_captions(rows[are_plain], are_cut[are_plain])
        return np.flatnonzero(~are_plain).tolist()

    def _conflict_with_job(self, line: Brief) -> str | None:
        """`conflict_of` for a line whose clip adds nothing. Most lines share one."""
        key = _JOB_FIELDS(line)[:-1], line.prompt_source == "command" and line.prompt
        try:
            return self._conflicts[key]
        except KeyError:
            return self._conflicts.setdefault(key, conflict_of(self._job, line, None))

    def _sort(
        self,
        number: int,
        line: Brief,
        row: int,
        doubts: list[_Doubt],
        unlisted: list[tuple[int, Brief]],
    ) -> None:
        """Put a line on one of the lists, unless it is of another job."""
        ledger, clip = self._ledger, None
        if row == UNLIKE or (row == UNLISTED and may_hold_credentials(line.id)):
            line = ledger.as_current(line)
            row, clip = ledger.find(line.id) or (UNLISTED, None)
        if clip is None:
            conflict = self._conflict_with_job(line)
        else:
            conflict = conflict_of(self._job, line, clip)
        if conflict and line.error is None:
            raise _Refused(conflict)
        if row == UNLISTED:
            unlisted.append((number, line))
        elif conflict:
            # A failure under other settings says nothing about these.
            self.redone.add(number)
        else:
            doubts.append((number, line, row, clip or ledger[row]))

    def _keep(self, number: int, line: Brief, row: int) -> None:
        """For a line that still holds. Only the user's wish has it redone."""
        if line.error is None and line.caption:
            is_redone = self._retries.truncated and line.finish_reason == "length"
        else:
            is_redone = self._retries.failed and not line.skipped
            line = self._ledger.as_current(line)
        if is_redone:
            self.redone.add(number)
        else:
            self._ledger.tick_row(row, line)

    def _sort_unlisted(
        self, lines: list[tuple[int, Brief]], doubts: list[_Doubt]
    ) -> None:
        """Lines that this run does not ask for stay, unless they are of its files."""
        ledger, is_derived = self._ledger, self._ledger.inputs is not None
        for (number, line), row in zip(lines, ledger.rows_at([x for _, x in lines])):
            # An input's failure is outdated once it has other pieces.
            has_failed = line.error is not None and line.summarizes is None
            if has_failed and is_derived and ledger.input_of(line):
                self.redone.add(number)
            elif row != UNLISTED:
                clip, version = ledger[row], FileVersion.parse(line.file_version)
                if version is None and self._is_of_other_length(line, clip):
                    self.resized.add(line.path)
                if version is None or version.token == token_of(clip.path):
                    doubts.append((number, line, UNLISTED, clip))

    def _is_of_other_length(self, line: Brief, clip: Clip) -> bool:
        """Whether it is a piece that its whole recording is no longer split into."""
        if not (self._has_all_pieces and line.split and self._job.asks(line.question)):
            return False
        whole = self._ledger.input_of(line) if line.summarizes is None else None
        is_split_now = clip.start is not None and clip.source_id == line.source_id
        return is_split_now and whole is not None and whole.start is None

    def _settle_doubts(self, doubts: list[_Doubt], pool: Executor) -> None:
        looks: dict[object, Future[Verdict]] = {}
        verdicts: list[Verdict | Future[Verdict]] = []
        for _, line, _, clip in doubts:
            if line.file_version is None and line.path in self.resized:
                verdicts.append(Verdict.CHANGED)
            elif verdict := self._freshness.at_a_glance(line, clip):
                verdicts.append(verdict)
            else:
                views = line.views and (str(line.views), str(line.view_versions))
                key = line.path, line.file_version, clip.path, views, clip.views
                if key not in looks:
                    looks[key] = pool.submit(self._freshness.look, line, clip)
                verdicts.append(looks[key])
        for doubt, each in zip(doubts, verdicts):
            self._settle(doubt, each.result() if isinstance(each, Future) else each)

    def _settle(self, doubt: _Doubt, verdict: Verdict) -> None:
        number, line, row, clip = doubt
        if verdict is Verdict.CHANGED:
            self.redone.add(number)
            self.outdated += 1
        elif row == UNLISTED:
            pass
        elif verdict is not Verdict.OTHER:
            self.unchecked += verdict is Verdict.UNKNOWN
            self._keep(number, line, row)
        elif line.error is not None:
            self.redone.add(number)
        elif line.path == without_credentials(clip.path) and _is_named_by_url(line):
            self.mistaken.add(line.path)
        else:
            raise _Refused(other_file(line, clip))


def _is_named_by_url(line: Brief) -> bool:
    """Whether its id is its URL without the token, and not one that a row gave it."""
    rest = line.id.removeprefix(line.path)
    return rest != line.id and rest[:1] in ("", "#") and not line.views


def resume(
    ledger: Ledger,
    job: CaptionJob,
    output: Output,
    retries: Retries,
    has_all_pieces: bool = True,
) -> None:
    """Tick off what `output` holds, and remove the lines that are to be redone.

    Raises `CaptionError`, and changes nothing, if the output is another job's.
    """
    reading = _Reading(ledger, job, retries, has_all_pieces)
    outdone = output.recover(reading.fits)
    try:
        reading.read(output, outdone)
        if reading.mistaken or reading.resized:
            ledger.forget_results()
            ledger.keep_apart(reading.mistaken)
            reading.read(output, outdone)
    except _Refused as conflict:
        raise CaptionError(
            f"{output.path} holds results of {conflict}. Use another output"
        ) from None
    if reading.outdated:
        say(f"Lines removed because their files have changed: {reading.outdated}")
    if reading.unchecked:
        say(f"Lines kept although their files cannot be checked: {reading.unchecked}")
    output.mend()
    if reading.redone:
        output.remove(reading.redone)
