# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Go on from an output: tick off the lines that stay, and clear those to be redone."""

from operator import attrgetter

from ..job import CaptionError
from ..job.credentials import may_hold_credentials
from ..job.spec import CaptionJob
from ..outputs.briefs import Brief
from ..outputs.jsonl import Output
from .conflicts import conflict_of
from .ledger import UNLIKE, UNLISTED, Ledger

_JOB_FIELDS = attrgetter(
    "model", "schema_sha256", "system_prompt", "question", "media", "split"
)


class _Judge:
    """Decides what becomes of each stored line."""

    def __init__(
        self, ledger: Ledger, job: CaptionJob, retry_failed: bool, retry_truncated: bool
    ) -> None:
        self._ledger, self._job = ledger, job
        self._retry_failed, self._retry_truncated = retry_failed, retry_truncated
        self._conflicts: dict[object, str | None] = {}

    def _conflict_with_job(self, line: Brief) -> str | None:
        """`conflict_of` for a line whose clip adds nothing. Most lines share one."""
        key = _JOB_FIELDS(line), line.prompt_source == "command" and line.prompt
        try:
            return self._conflicts[key]
        except KeyError:
            return self._conflicts.setdefault(key, conflict_of(self._job, line, None))

    def keeps(self, line: Brief, row: int) -> bool:
        """Whether the line stays. If so, its clip is ticked off.

        `row` is from `Ledger.rows_of`. Raises `ValueError` for another job's caption.
        """
        ledger, clip = self._ledger, None
        if row == UNLIKE or (row == UNLISTED and may_hold_credentials(line.id)):
            line = ledger.as_current(line)
            row, clip = ledger.find(line.id) or (UNLISTED, None)
        if clip is None:
            conflict = self._conflict_with_job(line)
        else:
            conflict = conflict_of(self._job, line, clip)
        if line.error is None and conflict:
            raise ValueError(conflict)
        if row == UNLISTED:
            # An input's failure is outdated once it has other pieces.
            is_failure = line.error is not None and ledger.inputs is not None
            return not (is_failure and ledger.input_of(line))
        if line.error is not None or not line.caption:
            # A failure under other settings says nothing about these.
            is_redone = self._retry_failed or conflict is not None
        else:
            is_redone = self._retry_truncated and line.finish_reason == "length"
        if not is_redone:
            ledger.tick_row(
                row, line if line.error is None else ledger.as_current(line)
            )
        return not is_redone


def resume(
    ledger: Ledger,
    job: CaptionJob,
    output: Output,
    retry_failed: bool = False,
    retry_truncated: bool = False,
) -> None:
    """Raises `CaptionError`, and changes nothing, if the output is another job's."""
    judge, redone = _Judge(ledger, job, retry_failed, retry_truncated), set[int]()
    try:
        for numbers, lines in output.briefs():
            kept = map(judge.keeps, lines, ledger.rows_of(lines))
            redone.update(number for number, stays in zip(numbers, kept) if not stays)
    except ValueError as conflict:
        raise CaptionError(
            f"{output.path} holds results of {conflict}. Use another output"
        ) from None
    output.mend()
    if redone:
        output.remove(redone)
