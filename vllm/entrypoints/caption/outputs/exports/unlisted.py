# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Recognise an export or a report whose digest is on no list.

Another machine may have written it, or a release that kept no list. It is the output's
own if it has that form, and holds nothing that the output would not give.
"""

import codecs
import csv
import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import IO, Any

from ...job import CaptionError
from ...job.clip import BATCH
from ...storage.bucket_paths import Target
from .subtitles import tracks
from .tables import Records, Row, guarded, row_of
from .written import WrittenFiles, opened

_ERRORS = (csv.Error, KeyError, OSError, ValueError)
_REPORT_MARKS = (b"<!doctype html>", b'<div id="counts">', b'<output id="shown">')


def _value(cell: Any) -> Any:
    """A cell without the differences that storing it in a table makes."""
    if isinstance(cell, str):
        with suppress(ValueError, RecursionError):
            return json.loads(cell)
    return cell


def values_in(row: Row) -> Row:
    """What a row holds, whether or not it has been through a table."""
    return {name: _value(cell) for name, cell in row.items() if cell not in ("", None)}


def rows_in(file: IO[bytes]) -> Iterator[Row]:
    """Those of a Parquet file."""
    import pyarrow.parquet

    table = pyarrow.parquet.ParquetFile(file, pre_buffer=False)
    for batch in table.iter_batches(BATCH, use_threads=False):
        yield from batch.to_pylist()


def _is_table_of(
    rows: Iterable[Row], records: Records, stored: Callable[[Any], Any]
) -> bool:
    """Whether its captions' rows are those that the output begins with."""
    own = (row_of(record) for record in records() if record.caption)
    for row in rows:
        # A failure may have been retried since.
        if row["prompt_source"] and not row["caption"]:
            continue
        expected = {name: stored(cell) for name, cell in next(own, {}).items()}
        if values_in(row) != values_in(expected):
            return False
    return True


def _is_csv_of(file: IO[bytes], records: Records) -> bool:
    rows = csv.DictReader(codecs.iterdecode(file, "utf-8-sig"))
    is_ours = "prompt_source" in (rows.fieldnames or ())
    return is_ours and _is_table_of(rows, records, guarded)


def _is_parquet_of(file: IO[bytes], records: Records) -> bool:
    import pyarrow.parquet

    is_ours = "prompt_source" in pyarrow.parquet.read_schema(file).names
    return is_ours and _is_table_of(rows_in(file), records, lambda cell: cell)


def _is_report(file: IO[bytes], _: Records) -> bool:
    page = file.read()
    return all(mark in page for mark in _REPORT_MARKS)


def _blocks(track: bytes) -> set[bytes]:
    return set(track.rstrip(b"\n").split(b"\n\n"))


def _adopt_tracks(target: Target, records: Records, written: WrittenFiles) -> None:
    named = tracks(records())
    # Labels used to be shown as their JSON.
    as_given = tracks(records(), lambda record: record.caption or "")
    blocks = {name: _blocks(named[name]) | _blocks(as_given[name]) for name in named}
    places = {target.with_suffix("") / name: own for name, own in blocks.items()}
    for place, own in {**places, target: set().union(*blocks.values())}.items():
        with suppress(CaptionError), opened(place) as file:
            if file and _blocks(file.read()) <= own:
                written.note(file)


def adopt(target: Target, records: Records, written: WrittenFiles) -> None:
    """Put what lies at `target` on the list, if it was made from these records."""
    suffix = target.suffix.lower()
    if suffix == ".vtt":
        return _adopt_tracks(target, records, written)
    is_ours = {".csv": _is_csv_of, ".parquet": _is_parquet_of}.get(suffix, _is_report)
    with opened(target) as file, suppress(*_ERRORS):
        if file and not written.knows(file):
            file.seek(0)
            if is_ours(file, records):
                written.note(file)
