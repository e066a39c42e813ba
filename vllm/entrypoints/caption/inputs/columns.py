# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""What a manifest's columns mean, and the clip that a row stands for."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ..job.clip import Clip
from ..job.paths import is_unicode
from ..job.time_ranges import end_after, with_range
from .locator import Locator
from .tables import BadLine, Block, column_key

_PATH_COLUMNS = (
    *("path", "filepath", "videopath", "url", "videourl"),
    *("file", "filename", "video", "clip", "contenturl"),
)


def _usual_names(*words: str) -> tuple[str, ...]:
    """The keys under which data sets give a time, such as `video_start`."""
    units = ("time", "timestamp", "s", "sec", "secs", "second", "seconds")
    owners = ("time", "timestamp", "t", "video", "clip", "segment", "scene", "shot")
    plain = [word + unit for word in words for unit in ("", *units)]
    return (*plain, *(owner + name for owner in owners for name in plain))


_STARTS, _ENDS = _usual_names("start", "begin"), _usual_names("end", "stop")
# `video_duration` is the whole file's.
_DURATIONS = tuple(
    name for name in _usual_names("duration") if not name.startswith("video")
)
_OTHER_COLUMNS = frozenset(("id", "prompt", "question", *_STARTS, *_ENDS, *_DURATIONS))


@dataclass(frozen=True)
class ColumnChoices:
    """What the command says about its manifests."""

    media: tuple[str, ...] = ("video",)
    has_prompt: bool = False
    """Whether it gives a prompt, which then replaces those of an earlier output."""

    has_questions: bool = False
    """Whether it gives a template or questions, which replace every row's prompt."""

    path: str | None = None
    id: str | None = None
    start: str | None = None
    end: str | None = None
    duration: str | None = None
    keep: tuple[str, ...] = ()
    """The columns to copy into each clip. `*` stands for all."""

    quoted: tuple[str, ...] = ()
    """More such columns, for the prompts alone."""

    ignore: tuple[str, ...] = ()
    """Columns whose names do not have their usual meaning."""

    @property
    def named(self) -> list[str]:
        """The columns that every manifest must have."""
        times = (self.start, self.end, self.duration)
        names = (self.path, self.id, *times, *self.keep, *self.quoted)
        return [name for name in names if name and name != "*"]

    @property
    def path_keys(self) -> tuple[str, ...]:
        if self.path:
            return (column_key(self.path),)
        others = (kind for kind in self.media if kind != "video")
        own = tuple(kind + end for kind in others for end in ("path", "url", ""))
        # Beside a photo's own column, `url` is often the page that it came from.
        return (
            (*_PATH_COLUMNS, *own)
            if "video" in self.media
            else ("path", *own, *_PATH_COLUMNS[1:])
        )

    def reads(self, column: str) -> bool:
        """Whether the cells of such a column may be needed."""
        keys = (*self.path_keys, *_OTHER_COLUMNS, *map(column_key, self.named))
        key = column_key(column)
        holds_a_field = any(each.startswith(f"{key}.") for each in keys)
        return "*" in self.keep or key in keys or holds_a_field

    def holds_paths(self, column: str) -> bool:
        return column_key(column) in self.path_keys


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
    return [None] * len(block.numbers) if column is None else block.columns[column]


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
        self, names: Sequence[str], choices: ColumnChoices, locator: Locator, place: str
    ) -> None:
        """`place`, with a row's number after it, says where that row is.

        Raises `ValueError` if the columns cannot be used.
        """
        self._locator, self._place = locator, place
        self._names, self._keys = names, list(map(column_key, names))
        self._used: set[int] = set()
        self._meaningless = set(map(column_key, choices.ignore))
        found = map(self._find, choices.path_keys)
        self._paths = [column for column in found if column is not None]
        self._id = self._find(choices.id or "id")
        self.is_output = is_output = "promptsource" in self._keys
        self._times = self._find_times(choices)
        self.time_names = [names[at] for at in self._times if at is not None]
        is_replaced = is_output and choices.has_prompt
        is_replaced = is_replaced or choices.has_questions
        self._prompt = None if is_replaced else self._find("prompt")
        self._question = self._find("question") if is_output and is_replaced else None
        self.meaningful = {self._keys[at] for at in self._used} | self._meaningless
        """The keys of the columns that make the clip, or are to be ignored."""
        kept = {n: self._copy(n) for n in (*choices.keep, *choices.quoted) if n != "*"}
        if "*" in choices.keep:
            kept = {name: column for column, name in enumerate(names) if name} | kept
            self._used.update(range(len(names)))
        self._kept = kept
        self.missing = {n for n in choices.named if column_key(n) not in self._keys}
        self.ignored = [n for i, n in enumerate(names) if n and i not in self._used]

    def _find(self, name: str) -> int | None:
        return None if column_key(name) in self._meaningless else self._copy(name)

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
        start = self._find_time(choices.start, _STARTS[:most], "--start-column")
        if choices.duration:
            return [start, None, self._find(choices.duration)]
        end = self._find_time(choices.end, _ENDS[:most], "--end-column")
        # Without a start it is the whole file's, and in an output it is a result.
        if start is None or end is not None or self.is_output:
            return [start, end, None]
        return [start, None, self._find_time(None, _DURATIONS, "--duration-column")]

    def _copy(self, name: str) -> int | None:
        key = column_key(name)
        if self._keys.count(key) > 1:
            raise ValueError(f"two columns are called {name}")
        if key not in self._keys:
            return None
        self._used.add(column := self._keys.index(key))
        return column

    def _path(self, number: int, cells: Iterable[Any]) -> str:
        for name in cells:
            # Hugging Face's `datasets` saves a video, a photo or a sound like this.
            if isinstance(name, dict) and name.keys() & {"path", "bytes"}:
                if name.get("bytes"):
                    raise BadLine(number, "it holds a file, and not a file's path")
                name = name.get("path")
            if name is not None and not isinstance(name, str):
                raise BadLine(number, "its path is not text")
            if name and not name.isspace():
                try:
                    return self._locator.locate(name)
                except ValueError as error:
                    raise BadLine(number, error) from None
        return ""

    def _located(self, block: Block) -> Sequence[str]:
        columns = [block.columns[column] for column in self._paths]
        with suppress(TypeError):
            if columns and (paths := self._locator.locate_plain(columns[0])):
                return paths
        return [self._path(n, cells) for n, *cells in zip(block.numbers, *columns)]

    def clips(self, block: Block, first_row: int) -> list[Clip]:
        """A clip for each row. Raises `BadLine` if the whole manifest is spoilt."""
        ids, paths = _texts(block, self._id, "id"), self._located(block)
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
            for number, clip in zip(block.numbers, clips):
                if not clip.path:
                    self._blame(number, clip, "it has no path")
        if self.time_names or "#" in "".join(paths):
            times = [_cells(block, column) for column in self._times]
            return list(map(self._ranged, block.numbers, clips, *times))
        return clips

    def _ranged(
        self, number: int, clip: Clip, start: Any, end: Any, duration: Any
    ) -> Clip:
        try:
            end = end if duration is None else end_after(start, duration)
            return clip if clip.fault else with_range(clip, start, end)
        except ValueError as error:
            self._blame(number, clip, str(error))
            return clip

    def _blame(self, number: int, clip: Clip, fault: str) -> None:
        place = f"{self._place} {number}"
        clip.id = place if clip.id == clip.path else clip.id
        clip.fault = f"{place}: {fault}"
