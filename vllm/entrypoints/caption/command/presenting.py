# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Write the exports and the report of an output."""

import argparse
from contextlib import ExitStack

from ..job import CaptionError
from ..job.progress import say
from ..job.spec import CaptionJob
from ..outputs.exports.tables import Records
from ..outputs.exports.unlisted import adopt
from ..outputs.exports.written import WrittenFiles
from ..outputs.jsonl import OutputReader
from ..resuming.ledger import Ledger
from ..storage.bucket_paths import BucketPath, Target
from .exporting import prepare_exports, write_exports
from .listing import beside_output


def open_reader(place: Target, stack: ExitStack) -> OutputReader:
    if isinstance(place, BucketPath):
        from ..outputs.bucket_output import reading

        return stack.enter_context(reading(place))
    try:
        return OutputReader(place, stack.enter_context(place.open("rb")))
    except OSError as error:
        raise CaptionError(f"{place}: {error.strerror}") from None


def _records(output: OutputReader, ledger: Ledger) -> Records:
    return lambda: map(ledger.as_current, output.records())


def written_files(
    args: argparse.Namespace,
    output: OutputReader,
    ledger: Ledger,
    job: CaptionJob | None = None,
) -> WrittenFiles:
    """Learn what may be replaced, before the output changes and before days of work."""
    written = WrittenFiles(beside_output(args, ".exports"))
    prepare_exports(args, job, _records(output, ledger), written)
    for target in filter(None, (args.report, *args.export)):
        adopt(target, _records(output, ledger), written)
        # Which files the subtitles will need is known only at the end.
        if target.suffix.lower() != ".vtt":
            written.check(target)
    return written


def present(
    args: argparse.Namespace,
    output: OutputReader,
    ledger: Ledger,
    written: WrittenFiles,
    job: CaptionJob | None = None,
) -> int:
    """Returns how many clips could not be cut."""
    records = _records(output, ledger)
    uncut = write_exports(args, job, records, ledger.locate, written)
    if args.report:
        from ..outputs.report.writer import write_report

        title, size, frames = args.output.name, args.report_clips, args.report_frames
        write_report(
            args.report, title, records(), size, ledger.locate, frames, written.writing
        )
        say(f"Report: {args.report}")
    return uncut
