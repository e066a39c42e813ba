# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""An output as one flat table, in Parquet or CSV."""

import codecs
import csv
import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any, BinaryIO

import regex as re

from ...job.record import Record

Records = Callable[[], Iterable[Record]]
"""Gives them anew each time. A table's columns are known only after one pass."""
Row = dict[str, Any]
Rows = Callable[[], Iterable[Row]]

_FIRST = """file_name id source_id path views camera start end start_utc end_utc
    question caption labels answers error skipped duplicate_of facts transcript_text
    transcript columns""".split()  # noqa: SIM905
_ALWAYS = ("id", "path", "caption", "error")
_SPREAD = ("labels", "columns", "facts")
_SECONDS = ("start", "end", "duration")
_ROWS_PER_GROUP = 16384
# A spreadsheet would run such a cell as a formula. A negative number is harmless.
_FORMULA = re.compile(r"[\t\r\n]|\s*(?!-\d+(\.\d+)?\Z)[-+=@－＋＝＠]")


def piece_of(record: Record) -> str:
    """The id that the lines of all the questions about one piece share."""
    return record.id.removesuffix(f"#q={record.question}")


def fields_of(record: Record) -> dict[str, Any]:
    """The fields that a line has, and its transcript as one text."""
    fields = {name: value for name, value in vars(record).items() if value is not None}
    fields.pop("fingerprint", None)
    fields |= {name: float(fields[name]) for name in _SECONDS if name in fields}
    if record.transcript is not None:
        words = (part["text"].strip() for part in record.transcript)
        fields["transcript_text"] = " ".join(words)
    return fields


def spread(fields: dict[str, Any]) -> Row:
    """The cells by column, with labels, facts and the like in a column each."""
    row: Row = {}
    for name, value in fields.items():
        if name in _SPREAD and isinstance(value, dict):
            row |= {f"{name}.{key}": cell for key, cell in value.items()}
        else:
            row[name] = value
    return {name: cell for name, cell in row.items() if cell is not None}


def row_of(record: Record) -> Row:
    return spread(fields_of(record))


def _kinds(cell: Any) -> set[str]:
    if isinstance(cell, list):
        return {"list", *(f"list of {kind}" for item in cell for kind in _kinds(item))}
    # A float cannot hold a long integer exactly, and no Parquet integer a huge one.
    if type(cell) is int and abs(cell) > 1 << 53:
        return {"long" if -(1 << 63) <= cell < 1 << 63 else "huge"}
    return {type(cell).__name__}


def _survey(
    rows: Rows, always: Iterable[str]
) -> tuple[dict[str, set[str]], Iterator[Row]]:
    """Each column's kinds of value, and the rows. A run may add more meanwhile."""
    kinds = defaultdict[str, set[str]](set, {name: {"str"} for name in always})
    count = 0
    for row in rows():
        count += 1
        for name, cell in row.items():
            kinds[name] |= _kinds(cell)
    places = {name: place for place, name in enumerate(_FIRST)}
    names = sorted(kinds, key=lambda n: places.get(n.partition(".")[0], len(places)))
    return {name: kinds[name] for name in names}, islice(rows(), count)


def as_text(cell: Any) -> str | None:
    is_text = cell is None or isinstance(cell, str)
    return cell if is_text else json.dumps(cell, ensure_ascii=False)


def guarded(cell: Any) -> str | None:
    """A cell as a CSV holds it."""
    is_formula = isinstance(cell, str) and _FORMULA.match(cell)
    return f"'{cell}" if is_formula else as_text(cell)


def write_csv(file: BinaryIO, records: Records) -> None:
    kinds, rows = _survey(lambda: map(row_of, records()), _ALWAYS)
    # Without the byte order mark, Excel reads it in the machine's own code page.
    writer = csv.writer(codecs.getwriter("utf-8-sig")(file, "replace"))
    writer.writerow(kinds)
    writer.writerows([guarded(row.get(name)) for name in kinds] for row in rows)


def _arrow_type(kinds: set[str]) -> Any:
    """None for a column that fits no type, and is written as text."""
    import pyarrow

    if "list" in kinds:
        if not all(kind.startswith("list") for kind in kinds):
            return None
        items = _arrow_type({k.removeprefix("list of ") for k in kinds - {"list"}})
        return None if items is None else pyarrow.list_(items)
    for allowed, type_ in [
        ({"str"}, pyarrow.string()),
        ({"bool"}, pyarrow.bool_()),
        ({"int", "long"}, pyarrow.int64()),
        ({"int", "float"}, pyarrow.float64()),
    ]:
        if kinds <= allowed:
            return type_
    return None


def write_parquet(file: BinaryIO, records: Records) -> None:
    write_rows(file, lambda: map(row_of, records()), _ALWAYS)


def write_rows(file: BinaryIO, each_row: Rows, always: Iterable[str]) -> None:
    """As Parquet. The text columns in `always` are there even if no row has them."""
    import pyarrow
    import pyarrow.parquet

    kinds, rows = _survey(each_row, always)
    types = {name: _arrow_type(found) for name, found in kinds.items()}
    mixed = [name for name, type_ in types.items() if type_ is None]
    schema = pyarrow.schema(types | dict.fromkeys(mixed, pyarrow.string()))
    with pyarrow.parquet.ParquetWriter(file, schema) as writer:
        while group := list(islice(rows, _ROWS_PER_GROUP)):
            group = [row | {n: as_text(row.get(n)) for n in mixed} for row in group]
            writer.write_table(pyarrow.Table.from_pylist(group, schema))
