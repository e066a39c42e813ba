# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""What an output's earlier lines mean for skipping: the originals, and what to redo."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import msgspec

from ..job.progress import say
from ..job.record import Record
from ..job.skips import DUPLICATE, Piece, piece_id
from ..job.spec import CaptionJob
from ..outputs.jsonl import Output, OutputReader
from ..skipping.originals import OriginalStore
from .ledger import Ledger


def _is_let_through(job: CaptionJob, line: Record) -> bool:
    """Whether the job has its reason too, with a threshold that it would pass."""
    if job.skips is None or line.skipped not in job.skips.thresholds:
        return False
    return not job.skips.applies(line.skipped, line.facts or {})


def _outdated(ledger: Ledger, job: CaptionJob, output: OutputReader) -> set[str]:
    outdated, duplicates = set[str](), defaultdict[str, list[str]](list)
    for brief, stored in output.lines():
        if brief.skipped:
            line = Record.from_line(stored)
            if _is_let_through(job, line) and ledger.find(line.id):
                outdated.add(line.id)
            elif line.duplicate_of:
                duplicates[piece_id(line.duplicate_of, line.question)].append(line.id)
    for _, briefs in output.briefs() if duplicates else ():
        for brief in briefs:
            if brief.error is None:
                duplicates.pop(piece_id(brief.id, brief.question), None)
    return outdated.union(*duplicates.values())


def remove_outdated_skips(ledger: Ledger, job: CaptionJob, output: Output) -> bool:
    """Call after `resume`, and do that again if it returns True.

    A skipped piece is redone if its threshold was lowered past it, or if its original
    has no caption any more, as when that file has changed.
    """
    if not (ledger.tally.skipped and (ids := _outdated(ledger, job, output))):
        return False
    lines = (
        pair for numbers, briefs in output.briefs() for pair in zip(numbers, briefs)
    )
    output.remove({number for number, line in lines if line.id in ids})
    say(f"Skipped lines removed because their reason no longer holds: {len(ids)}")
    ledger.forget_results()
    return True


class _Seen(msgspec.Struct):
    duration: float | None = None
    fingerprint: str | None = None


def _captioned(output: OutputReader) -> Iterator[Piece]:
    unknown = 0
    for line, stored in output.lines():
        if line.error is None and line.media is None:
            try:
                seen = msgspec.json.decode(stored, type=_Seen)
            except (msgspec.DecodeError, UnicodeDecodeError):
                seen = _Seen()
            if seen.fingerprint:
                id_ = piece_id(line.id, line.question)
                yield Piece(id_, seen.duration or 0, seen.fingerprint)
            else:
                unknown += 1
    if unknown:
        say(f"Captions that have no fingerprint, and so are no originals: {unknown}")


def with_originals(job: CaptionJob, output: OutputReader) -> CaptionJob:
    """The same job, which knows the pieces that earlier runs have captioned."""
    if job.skips is None or DUPLICATE not in job.skips.thresholds:
        return job
    originals = OriginalStore(job.skips.thresholds[DUPLICATE])
    originals.add(_captioned(output))
    return replace(job, originals=originals)
