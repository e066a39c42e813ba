# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Make a row for each time range of a row that lists several, as Panda-70M's do."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from .lists import has_lists, is_list, list_in
from .tables import Block, column_key

_OF_RANGES = ("timestamp", "range", "ranges", "timerange", "timeranges")
# These may as well list the times of frames, or files.
_OF_ANYTHING = ("timestamps", "clips", "segments", "spans")
RANGES_KEYS = (*_OF_RANGES, *_OF_ANYTHING)
_TEXT_KEYS = ("caption", "captions", "sentence", "sentences")


def _usual_names(*words: str) -> tuple[str, ...]:
    """The keys under which data sets give a time, such as `video_start`."""
    units = ("time", "timestamp", "s", "sec", "secs", "second", "seconds")
    owners = ("time", "timestamp", "t", "video", "clip", "segment", "scene", "shot")
    plain = [word + unit for word in words for unit in ("", *units)]
    return (*plain, *(owner + name for owner in owners for name in plain))


STARTS, ENDS = _usual_names("start", "begin"), _usual_names("end", "stop")
# `video_duration` is the whole file's.
DURATIONS = tuple(
    name for name in _usual_names("duration") if not name.startswith("video")
)


def _is_empty(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def _items(cell: Any) -> Sequence[Any] | None:
    """What it lists, or None if it is no list that can be read."""
    with suppress(ValueError):
        if is_list(cell) and not isinstance(items := list_in(cell), dict):
            return items
    return None


def bounds_of(cell: Any) -> tuple[Any, Any]:
    """The start and the end in one range, which may be empty. Raises `ValueError`."""
    if _is_empty(cell):
        return None, None
    with suppress(ValueError):
        cell = list_in(cell) if is_list(cell) else cell
    if isinstance(cell, dict):
        fields = {column_key(str(name)): value for name, value in cell.items()}
        found = [[fields[k] for k in keys if k in fields] for keys in (STARTS, ENDS)]
        cell = [each[0] for each in found if each]
    if not isinstance(cell, list | tuple) or len(cell) != 2:
        raise ValueError("its time range is not a start and an end, as in [0, 12.5]")
    return cell[0], cell[1]


def _lists_ranges(cell: Any) -> bool:
    with suppress(ValueError):
        items = _items(cell)
        return bool(items and is_list(items[0]) and bounds_of(items[0]))
    return False


def ranges_column(block: Block, ignored: Collection[str]) -> str | None:
    """The column that lists time ranges. A `timestamp` is more often a date."""
    for name, cells in zip(block.names, block.columns):
        key = column_key(name)
        if key not in RANGES_KEYS or key in ignored or not has_lists(cells):
            continue
        if any(map(_items if key in _OF_RANGES else _lists_ranges, cells)):
            return name
        if key in _OF_RANGES and any(cell in ([], "[]") for cell in cells):
            return name
    return None


class Piece(NamedTuple):
    """How a row of the result came about."""

    is_listed: bool = False
    """Whether it is one of a list of ranges, and so needs an id of its own."""

    fault: str | None = None


def _listed(cell: Any, holds_pairs: bool) -> Sequence[Any] | None:
    """The ranges, or the starts, in a cell that has a list of them."""
    items = _items(cell)
    is_one_pair = holds_pairs and items and not any(map(is_list, items))
    return None if is_one_pair else items


def _parallel(
    block: Block, column: int, counts: Sequence[int], is_bound: bool
) -> list[Sequence[Any] | None] | None:
    """A column's lists, if they have an item for each range.

    A row may have as many tags as ranges by chance, so most rows must agree.
    """
    if not has_lists(cells := block.columns[column]):
        return None
    lists = list(map(_items, cells))
    fits = [len(x) == n for x, n in zip(lists, counts) if n and x is not None]
    return lists if is_bound or 2 * sum(fits) > len(fits) else None


def spread(
    block: Block,
    listing: int,
    holds_pairs: bool,
    others: Collection[int],
    bound: Collection[int],
    paths: Collection[int],
) -> tuple[Block, list[Piece]]:
    """A row for each item of the column `listing`, under its own row's number.

    Of the `others`, a column whose lists run parallel gives each row its own item.
    Those that are `bound` to do so fail a row in which they do not. The `paths` are
    repeated, and all remaining columns are left empty.
    """
    listed = [_listed(cell, holds_pairs) for cell in block.columns[listing]]
    counts = [len(items or ()) for items in listed]
    bound = {*bound, *(c for c in others if column_key(block.names[c]) in _TEXT_KEYS)}
    lists = {c: _parallel(block, c, counts, c in bound) for c in others}
    parallel = {c: x for c, x in lists.items() if x} | {listing: listed}
    columns: dict[int, list[Any]] = {c: [] for c in (listing, *others, *paths)}
    numbers, pieces = list[int](), list[Piece]()
    for row, (number, count) in enumerate(zip(block.numbers, counts)):
        own = {c: x[row] for c, x in parallel.items() if x[row] is not None}
        piece = Piece(is_listed=count > 0)
        if listed[row] is not None and not count:
            piece = Piece(fault="its list of time ranges is empty")
        for column, items in own.items():
            if count and column in bound and len(items or ()) != count:
                name, length = block.names[column], len(items or ())
                fault = f"it has {count} time ranges, but its {name} lists {length}"
                piece = Piece(fault=fault)
        height = count if piece.is_listed else 1
        for column, cells in columns.items():
            items = own.get(column)
            if piece.is_listed and items is not None and len(items) == count:
                cells += items
            elif piece.fault and items is not None and column in bound:
                cells.append(None)
            else:
                cells += [block.columns[column][row]] * height
        numbers += [number] * height
        pieces += [piece] * height
    filled = [columns.get(column, ()) for column in range(len(block.names))]
    return Block(numbers, block.names, filled), pieces
