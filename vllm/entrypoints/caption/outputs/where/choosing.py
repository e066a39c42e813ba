# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Give a condition the fields that it names, and keep the lines for which it holds."""

import difflib
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, compress, islice
from typing import Any

import pyarrow

from ...job import CaptionError
from ...job.record import Record
from ..exports.tables import Records, as_text, fields_of, piece_of
from .condition import Condition, Name
from .examples import UNKNOWN, Example

_ABSENT = object()
_LINES_FOR_HINTS = 1000


class _UnknownField(CaptionError):
    """No line has the field."""


def _keys(name: Name) -> Name:
    """A table's own name for a column works too, as in `"labels.mood"`."""
    return (*name[0].split(".", 1), *name[1:])


def _at(value: Any, keys: Name) -> Any:
    for key in keys:
        if value is not UNKNOWN:
            value = value.get(key, _ABSENT) if isinstance(value, dict) else _ABSENT
    return value


def _with_answer(record: Record) -> dict[str, Any]:
    fields = fields_of(record)
    answer = {"answers": {record.question: fields}} if record.question else {}
    return fields | answer


def _dotted(value: Any) -> Iterator[str]:
    for key, inner in value.items() if isinstance(value, dict) else ():
        yield key
        yield from (f"{key}.{name}" for name in _dotted(inner))


def _unknown(name: Name, lines: Iterable[dict[str, Any]]) -> _UnknownField:
    wanted = ".".join(name)
    known = sorted({field for line in lines for field in _dotted(line)})
    near = [field for field in known if field.partition(".")[2] == wanted]
    near += difflib.get_close_matches(wanted, known, 1, 0.8)
    if near:
        hint = f". Did you mean {near[0]}?"
    elif name[0] == "facts":
        hint = ". Facts such as brightness and motion come with --measure"
    elif name[0] == "columns":
        hint = ". A line has the columns that --keep-columns names"
    else:
        hint = ". Text goes in single quotes" * (len(name) == 1)
    return _UnknownField(f"--where: no line has the field {wanted}{hint}")


def _array(cells: list[Any], example: Any) -> Any:
    """A column of mixed types is text, as in a table."""
    if all(cell in (None, []) for cell in cells):
        is_typed = example is not UNKNOWN and not isinstance(example, dict)
        if is_typed and example is not None:
            return pyarrow.array(cells, pyarrow.array([example]).type)
    if any(cells) and all(isinstance(cell, dict | None) for cell in cells):
        keys = list({key: None for cell in cells for key in cell or ()})
        parts = [_array([(c or {}).get(key) for c in cells], None) for key in keys]
        is_null = pyarrow.array([cell is None for cell in cells])
        return pyarrow.StructArray.from_arrays(parts, keys, mask=is_null)
    try:
        return pyarrow.array(cells)
    except (pyarrow.ArrowException, OverflowError):
        return pyarrow.array(map(as_text, cells), pyarrow.string())


def _cells(names: set[Name], records: Records) -> tuple[dict[Name, list[Any]], int]:
    """Each line's value for each name. A piece's `answers` go to all its lines."""
    cells, count = {name: list[Any]() for name in names}, 0
    keys = {name: _keys(name) for name in names}
    shared = [name for name in names if keys[name][0] == "answers"]
    pieces = list[str]()
    for record in records():
        count += 1
        fields = _with_answer(record)
        pieces += [piece_of(record)] * bool(shared)
        for name, column in cells.items():
            column.append(_at(fields, keys[name]))
    for name in shared:
        given = {p: cell for p, cell in zip(pieces, cells[name]) if cell is not _ABSENT}
        cells[name] = [given.get(piece, _ABSENT) for piece in pieces]
    return cells, count


def _columns(
    condition: Condition, records: Records, examples: Sequence[Example]
) -> tuple[dict[Name, Any], int]:
    cells, count = _cells(condition.names, records)
    columns = {}
    for name, found in sorted(cells.items()):
        expected = [_at(example, _keys(name)) for example in examples]
        example = next((e for e in expected if e is not _ABSENT), _ABSENT)
        if example is _ABSENT and all(cell is _ABSENT for cell in found):
            some = map(_with_answer, islice(records(), _LINES_FOR_HINTS))
            raise _unknown(name, chain(examples, some))
        found = [None if cell is _ABSENT else cell for cell in found]
        columns[name] = _array(found, None if example is _ABSENT else example)
    return columns, count


def foresee(
    condition: Condition, earlier: Records, examples: Sequence[Example]
) -> None:
    """Find what mistakes can be found before a job writes lines like `examples`."""
    try:
        columns, count = _columns(condition, tuple, examples)
    except _UnknownField:
        columns, count = _columns(condition, earlier, examples)
    if not any(pyarrow.types.is_null(cells.type) for cells in columns.values()):
        condition.holds(columns, count)


def choose(
    condition: Condition, records: Records, examples: Sequence[Example]
) -> tuple[Records, int, int]:
    """The lines for which it holds, their number, and that of all lines.

    A field is unknown unless a line has it, or one of `examples`.
    """
    holds = condition.holds(*_columns(condition, records, examples))
    return lambda: compress(records(), holds), int(holds.sum()), len(holds)
