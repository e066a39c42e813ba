# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Which of a manifest's columns mean what, and the clips that a row stands for."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from ..job.clip import Clip
from ..job.paths import is_unicode
from ..job.time_ranges import end_after, piece_id, with_range
from ..storage.shards import Members
from .columns import ColumnChoices
from .lists import has_lists, is_list
from .locator import Locator
from .path_columns import PathColumns
from .ranges import DURATIONS, ENDS, STARTS, Piece, bounds_of, spread
from .tables import BadLine, Block, column_key
from .views import add_views


def _text(number: int, cell: Any, column: str) -> str:
    if cell is None:
        return ""
    if column == "id" and type(cell) in (int, float):
        return str(cell)
    if not isinstance(cell, str):
        raise BadLine(number, f"its {column} is not text")
    if not is_unicode(cell):
        raise BadLine(number, f"its {column} has half of a surrogate pair")
    return cell.strip()


def _cells(block: Block, column: int | None) -> Sequence[Any]:
    return (column is not None and block.columns[column]) or [None] * len(block.numbers)


def _texts(block: Block, column: int | None, name: str) -> list[str]:
    if column is None:
        return [""] * len(block.numbers)
    cells = block.columns[column]
    with suppress(TypeError):
        if is_unicode("".join(cells)):
            return list(map(str.strip, cells))
    return [_text(number, cell, name) for number, cell in zip(block.numbers, cells)]


class Layout:
    """Where the cells that matter lie, in rows with these columns."""

    def __init__(
        self,
        names: Sequence[str],
        choices: ColumnChoices,
        locator: Locator,
        place: str,
        members: Members,
        ranges: str | None,
    ) -> None:
        """`place`, with a row's number after it, says where that row is.

        `ranges` is a column that has been seen to list time ranges.
        Raises `ValueError` if the columns cannot be used.
        """
        self._place, self._members = place, members
        self._names, self._keys = names, list(map(column_key, names))
        self._used: set[int] = set()
        self._meaningless = set(map(column_key, choices.ignore))
        self.is_output = is_output = "promptsource" in self._keys
        self._paths = self._find_paths(choices, locator)
        self._offsets = self._find("view_offsets")
        self._id = self._find(choices.id or "id")
        self._times = [None] * 3 if choices.ranges else self._find_times(choices)
        # Beside a start, a list of ranges is likelier to be of events within the clip.
        has_times = (
            is_output or choices.media == ("image",) or self._times != [None] * 3
        )
        ranges = choices.ranges or (None if has_times else ranges)
        self._ranges = self._find(ranges) if ranges else None
        times = (*self._times, self._ranges)
        self.time_names = [names[at] for at in times if at is not None]
        is_replaced = is_output and choices.has_prompt
        is_replaced = is_replaced or choices.has_questions
        self._prompt = None if is_replaced else self._find("prompt")
        self._question = self._find("question") if is_output and is_replaced else None
        self.meaningful = {self._keys[at] for at in self._used} | self._meaningless
        """The keys of the columns that make the clip, or are to be ignored."""
        kept = {name: self._copy(name) for name in choices.copied}
        if "*" in choices.keep:
            kept = {name: column for column, name in enumerate(names) if name} | kept
            self._used.update(range(len(names)))
        self._kept = kept
        self.missing = {n for n in choices.named if column_key(n) not in self._keys}
        if column_key(choices.path or "?") in self._keys:
            self.missing.difference_update(choices.path_names)
        self.has_paths = False
        """Whether any row so far has named a file."""
        self.ignored = [n for i, n in enumerate(names) if n and i not in self._used]

    def _find(self, name: str) -> int | None:
        return None if column_key(name) in self._meaningless else self._copy(name)

    def _find_all(self, names: Iterable[str]) -> list[int]:
        return [column for column in map(self._find, names) if column is not None]

    def _find_paths(self, choices: ColumnChoices, locator: Locator) -> PathColumns:
        # A column's own name may have a comma.
        if len(choices.path_names) > 1 and choices.path_keys[0] not in self._keys:
            cameras = {name: self._find(name) for name in choices.path_names}
            return PathColumns(locator, cameras=cameras)
        plain = self._find_all(choices.path_keys[: 1 if choices.path else None])
        # An output's `path` is only the first of its `views`.
        most = 1 if self.is_output else 0 if plain else None
        return PathColumns(locator, plain, self._find_all(choices.cameras_keys[:most]))

    def _find_time(
        self, chosen: str | None, usual: Sequence[str], option: str
    ) -> int | None:
        """The column that the user names, or else the one that has a usual name."""
        if chosen or usual[0] in self._keys:
            return self._find(chosen or usual[0])
        keys = [k for k in self._keys if k in usual and k not in self._meaningless]
        if len(set(keys)) > 1:
            both = " and ".join(self._names[self._keys.index(key)] for key in keys)
            raise ValueError(
                f"its columns {both} mean the same. Name one with {option}"
            )
        return self._find(keys[0]) if keys else None

    def _find_times(self, choices: ColumnChoices) -> list[int | None]:
        """The columns of the start, the end and the duration."""
        # A photo's `start_time` says when it was taken.
        most = 1 if choices.media == ("image",) else None
        start = self._find_time(choices.start, STARTS[:most], "--start-column")
        if choices.duration:
            return [start, None, self._find(choices.duration)]
        end = self._find_time(choices.end, ENDS[:most], "--end-column")
        # Without a start it is the whole file's, and in an output it is a result.
        if start is None or end is not None or self.is_output:
            return [start, end, None]
        return [start, None, self._find_time(None, DURATIONS, "--duration-column")]

    def _copy(self, name: str) -> int | None:
        key = column_key(name)
        if self._keys.count(key) > 1:
            raise ValueError(f"two columns are called {name}")
        if key not in self._keys:
            return None
        self._used.add(column := self._keys.index(key))
        return column

    def clips(self, block: Block, first_row: int) -> list[Clip]:
        """A clip for each row or range. Raises `BadLine` if the manifest is spoilt."""
        start, end, duration = self._times
        listing = start if self._ranges is None else self._ranges
        if listing is None or not has_lists(block.columns[listing]):
            return self._clips(block, first_row)
        read = {column for column in self._used if block.columns[column]}
        paths = read.intersection((*self._paths.columns, self._offsets))
        bound = read.intersection((self._id, self._prompt, end, duration))
        others = read - paths - {listing}
        rows, pieces = spread(block, listing, listing != start, others, bound, paths)
        ids = _cells(block, self._id)
        named = {n for n, id_ in zip(block.numbers, ids) if is_list(id_)}
        clips = self._clips(rows, first_row, pieces)
        earlier: dict[tuple[int, str], list[Clip]] = {}
        for number, clip, piece in zip(rows.numbers, clips, pieces):
            if piece.is_listed and clip.start is not None and number not in named:
                clip.id = piece_id(clip)
                # A range may be listed again, with another sentence.
                twins = earlier.setdefault((number, clip.id), [])
                if twins and clip not in twins:
                    clip.id += f" ({len(twins) + 1})"
                twins.append(clip)
        return clips

    def _clips(
        self, block: Block, first_row: int, pieces: Sequence[Piece] = ()
    ) -> list[Clip]:
        ids, (paths, cameras) = _texts(block, self._id, "id"), self._paths.read(block)
        self.has_paths = self.has_paths or bool(cameras) or any(paths)
        if self._question is not None:
            asked = zip(ids, _texts(block, self._question, "question"))
            ids = [id_.removesuffix(f"#q={question}") for id_, question in asked]
        rows = zip(ids, paths, _texts(block, self._prompt, "prompt"), block.numbers)
        clips = [
            Clip(id_ or path, path, prompt or None, first_row + number)
            for id_, path, prompt, number in rows
        ]
        if self._kept:
            cells = [_cells(block, column) for column in self._kept.values()]
            for clip, values in zip(clips, zip(*cells)):
                clip.columns = dict(zip(self._kept, values))
        if "" in paths:
            for at, (number, clip) in enumerate(zip(block.numbers, clips)):
                if not clip.path:
                    self._blame(number, clip, cameras.pop(at, "it has no path"))
        for number, clip, piece in zip(block.numbers, clips, pieces):
            if piece.fault and not clip.fault:
                self._blame(number, clip, piece.fault)
        if self._ranges is not None:
            ranges = _cells(block, self._ranges)
            clips = list(map(self._paired, block.numbers, clips, ranges))
        elif self.time_names or "#" in "".join(paths):
            times = [_cells(block, column) for column in self._times]
            clips = list(map(self._ranged, block.numbers, clips, *times))
        offsets = _cells(block, self._offsets) if cameras else ()
        for at, own in cameras.items():
            try:
                if isinstance(own, dict) and not clips[at].fault:
                    add_views(clips[at], own, offsets[at], self._members)
            except ValueError as error:
                self._blame(block.numbers[at], clips[at], error)
        return clips

    def _paired(self, number: int, clip: Clip, cell: Any) -> Clip:
        try:
            return clip if clip.fault else with_range(clip, *bounds_of(cell))
        except ValueError as error:
            self._blame(number, clip, error)
            return clip

    def _ranged(
        self, number: int, clip: Clip, start: Any, end: Any, duration: Any
    ) -> Clip:
        try:
            end = end if duration is None else end_after(start, duration)
            return clip if clip.fault else with_range(clip, start, end)
        except ValueError as error:
            self._blame(number, clip, error)
            return clip

    def _blame(self, number: int, clip: Clip, fault: object) -> None:
        place = f"{self._place} {number}"
        clip.id = place if clip.id == clip.path else clip.id
        clip.fault = f"{place}: {fault}"
