# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Split a manifest into rows, as editors, spreadsheets and programs save them."""

import csv
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate, chain, count, groupby, islice
from typing import Any, NamedTuple

import msgspec
import regex as re

from ..job.clip import BATCH
from ..storage.text import Text

_DELIMITERS = ",;\t"
_LINES_ABOVE_HEADER = 20
# The module's own limit is too low for the list of a long recording's captions.
_LARGEST_CELL = 1 << 24
_FILE_NAME = re.compile(r"\S\.[a-z][a-z0-9]{1,3}$|://", re.IGNORECASE)

PATHS_ALONE = ("path",)
"""The columns of a list that has no header."""


class Block(NamedTuple):
    """Some rows with the same columns. Whole columns are much quicker to work on."""

    numbers: Sequence[int]
    names: tuple[str, ...]
    columns: Sequence[Sequence[Any]]


class BadLine(Exception):
    """A line that spoils its manifest. Its arguments are its number and the fault."""


def column_key(name: str) -> str:
    """A name in the form that is compared: `File Name` and `file_name` are one."""
    return "".join(name.split()).replace("_", "").replace("-", "").lower()


def _batches(items: Iterable[Any]) -> Iterator[tuple[range, list[Any]]]:
    rest = iter(items)
    for first in count(1, BATCH):
        if not (batch := list(islice(rest, BATCH))):
            return
        yield range(first, first + len(batch)), batch


def object_blocks(numbers: Sequence[int], rows: Sequence[Any]) -> Iterator[Block]:
    """Group rows that have the same fields. A row is a dictionary, or else a path."""
    rows = [row if isinstance(row, dict) else {"path": row} for row in rows]
    start = 0
    for names, alike in groupby(rows, tuple):
        values = list(map(dict.values, alike))
        yield Block(numbers[start : start + len(values)], names, list(zip(*values)))
        start += len(values)


def json_blocks(text: Text) -> Iterator[Block]:
    numbers: Sequence[int]
    for numbers, lines in _batches(text):
        try:
            rows = list(map(msgspec.json.decode, lines))
        except msgspec.DecodeError:
            filled = {n: line for n, line in zip(numbers, lines) if line.strip()}
            numbers, rows = (
                list(filled),
                [_as_python_writes(*x) for x in filled.items()],
            )
        if rows and isinstance(rows[0], list):
            raise BadLine(numbers[0], "it is an array. Put one object on each line")
        yield from object_blocks(numbers, rows)


def _list_blocks(text: Text) -> Iterator[Block]:
    for numbers, lines in _batches(text):
        paths = {
            number: line.rstrip("\n")
            for number, line in zip(numbers, lines)
            if not (line.isspace() or line[0] == "#" and re.match(r"#(\s|$)", line))
        }
        if paths:
            yield Block(list(paths), PATHS_ALONE, [list(paths.values())])


def _as_python_writes(number: int, line: str) -> Any:
    """Parse a line that has NaN, or the bytes of a name that is not UTF-8."""
    try:
        return json.loads(line, parse_constant=lambda _: None)
    except ValueError as error:
        raise BadLine(number, f"it is not JSON ({error.args[0]})") from None


def text_blocks(
    text: Text, is_table: bool, holds_paths: Callable[[str], bool]
) -> Iterator[Block]:
    """The rows of a list or a table.

    It is a table, whatever its name, if a header has a column that `holds_paths`.
    """
    csv.field_size_limit(max(csv.field_size_limit(), _LARGEST_CELL))
    head = list(islice(text, _LINES_ABOVE_HEADER))
    widest: tuple[int, str, list[str]] = (0, ",", [])
    for number, line in enumerate(head, 1):
        if "\0" in line:
            raise BadLine(number, "it is not text. Save the file as UTF-8")
        start = line[: csv.field_size_limit()]
        splits = {d: next(csv.reader([start], delimiter=d), []) for d in _DELIMITERS}
        if any(_FILE_NAME.search(c.strip()) for row in splits.values() for c in row):
            if not line.startswith("#"):
                break
            continue
        for delimiter, cells in splits.items():
            if any(map(holds_paths, cells)):
                yield from _table(text, number, delimiter, cells)
                return
            if sum(map(bool, cells)) > max(1, len(widest[2])):
                widest = (number, delimiter, cells)
    if not is_table:
        yield from _list_blocks(text)
    elif widest[2]:
        yield from _table(text, *widest)
    else:
        first = next(filter(str.strip, head), "")
        yield from _table(text, 0, max(_DELIMITERS, key=first.count), PATHS_ALONE)


def _cells(lines: Iterable[str], delimiter: str, has_quoting: bool = True) -> Any:
    quoting: Any = csv.QUOTE_MINIMAL if has_quoting else csv.QUOTE_NONE
    return csv.reader(
        lines, delimiter=delimiter, quoting=quoting, skipinitialspace=True, strict=True
    )


def _quotes_its_cells(lines: Iterable[str]) -> bool:
    """Whether a TSV's quotes enclose cells, as a spreadsheet's do, or are text."""
    try:
        cells = chain.from_iterable(_cells(lines, "\t"))
        return not any("\n" in cell and "\t" in cell for cell in cells)
    except csv.Error:
        return False


def _table(
    text: Text, header_line: int, delimiter: str, header: Sequence[str]
) -> Iterator[Block]:
    names = tuple(name.strip() for name in header)
    while not names[-1]:
        names = names[:-1]
    has_quoting = delimiter != "\t" or not text.has_quotes
    has_quoting = has_quoting or _quotes_its_cells(islice(text, header_line, None))
    reader = _cells(islice(text, header_line, None), delimiter, has_quoting)
    excess = f"it has more cells than the header. Quote cells with {delimiter!r}"
    if not header_line:
        excess = "several columns need a header, such as path,id,prompt"
    last = header_line
    try:
        for _, rows in _batches(reader):
            first, last = last + 1, header_line + reader.line_num
            numbers: Sequence[int] = range(first, last + 1)
            if len(numbers) != len(rows):
                heights = ("".join(cells).count("\n") + 1 for cells in rows[:-1])
                numbers = list(accumulate(heights, initial=first))
            if not _is_tidy(rows, names):
                tidy = dict(_tidied(numbers, rows, names, excess))
                numbers, rows = list(tidy), list(tidy.values())
            if rows:
                yield Block(numbers, names, list(zip(*rows)))
    except csv.Error as error:
        number = header_line + reader.line_num
        raise BadLine(number, f"check the quotes up to here ({error})") from None


def _is_tidy(rows: list[list[str]], names: Sequence[str]) -> bool:
    if set(map(len, rows)) != {len(names)}:
        return False
    firsts = [cells[0].strip().lower() for cells in rows]
    return "" not in firsts and names[0].lower() not in firsts


def _tidied(
    numbers: Sequence[int], rows: list[list[str]], names: Sequence[str], excess: str
) -> Iterator[tuple[int, list[str]]]:
    """Leave out blank rows and repeats of the header, and fill up short rows."""
    keys, width = list(map(column_key, names)), len(names)
    for number, cells in zip(numbers, rows):
        if any(map(str.strip, cells[width:])):
            raise BadLine(number, excess)
        cells = cells[:width] + [""] * (width - len(cells))
        is_header = all(column_key(cell) == key for cell, key in zip(cells, keys))
        if any(map(str.strip, cells)) and not is_header:
            yield number, cells


def field_in(row: Any, name: str) -> list[Any]:
    """The cell that a name such as `labels.setting` leads to, or none."""
    if not isinstance(row, dict):
        return []
    cells = {column_key(str(key)): cell for key, cell in row.items()}
    if (key := column_key(name)) in cells:
        return [cells[key]]
    for at in (at for at, mark in enumerate(key) if mark == "."):
        if found := field_in(cells.get(key[:at]), key[at + 1 :]):
            return found
    return []


def with_fields(block: Block, names: Iterable[str]) -> Block:
    """The block with a column for each name that is of a field within its cells."""
    for name in names:
        keys, key = list(map(column_key, block.names)), column_key(name)
        for outer, cells in () if key in keys else zip(keys, block.columns):
            if key.startswith(f"{outer}."):
                found = [field_in(cell, key[len(outer) + 1 :]) for cell in cells]
                if any(found):
                    column = [each[0] if each else None for each in found]
                    block = Block(
                        block.numbers, (*block.names, name), [*block.columns, column]
                    )
                    break
    return block
