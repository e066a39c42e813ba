# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""What a manifest's columns mean, and the clip that a row stands for."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ..job.clip import Clip
from ..job.paths import is_unicode
from ..job.time_ranges import with_range
from .locator import Locator
from .tables import BadLine, Block, column_key

_PATH_COLUMNS = (
    *("path", "filepath", "videopath", "url", "videourl"),
    *("file", "filename", "video", "clip", "contenturl"),
)
_OTHER_COLUMNS = ("id", "prompt", "question", "start", "end")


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
    keep: tuple[str, ...] = ()
    """The columns to copy into each clip. `*` stands for all."""

    quoted: tuple[str, ...] = ()
    """More such columns, for the prompts alone."""

    ignore: tuple[str, ...] = ()
    """Columns whose names do not have their usual meaning."""

    @property
    def named(self) -> list[str]:
        """The columns that every manifest must have."""
        names = (self.path, self.id, self.start, self.end, *self.keep, *self.quoted)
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
        return "*" in self.keep or column_key(column) in keys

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
        self._keys = list(map(column_key, names))
        self._used: set[int] = set()
        self._meaningless = set(map(column_key, choices.ignore))
        found = map(self._find, choices.path_keys)
        self._paths = [column for column in found if column is not None]
        self._id = self._find(choices.id or "id")
        self._times = [
            self._find(choices.start or "start"),
            self._find(choices.end or "end"),
        ]
        self.has_ranges = self._times != [None, None]
        is_output = "promptsource" in self._keys
        is_replaced = is_output and choices.has_prompt
        is_replaced = is_replaced or choices.has_questions
        self._prompt = None if is_replaced else self._find("prompt")
        self._question = self._find("question") if is_output and is_replaced else None
        kept = {n: self._copy(n) for n in (*choices.keep, *choices.quoted) if n != "*"}
        if "*" in choices.keep:
            kept = {name: column for column, name in enumerate(names) if name} | kept
            self._used.update(range(len(names)))
        self._kept = kept
        self.missing = {n for n in choices.named if column_key(n) not in self._keys}
        self.ignored = [n for i, n in enumerate(names) if n and i not in self._used]

    def _find(self, name: str) -> int | None:
        return None if column_key(name) in self._meaningless else self._copy(name)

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

    def clips(self, block: Block) -> list[Clip]:
        """A clip for each row. Raises `BadLine` if the whole manifest is spoilt."""
        ids, paths = _texts(block, self._id, "id"), self._located(block)
        if self._question is not None:
            asked = zip(ids, _texts(block, self._question, "question"))
            ids = [id_.removesuffix(f"#q={question}") for id_, question in asked]
        rows = zip(ids, paths, _texts(block, self._prompt, "prompt"))
        clips = [Clip(id_ or path, path, prompt or None) for id_, path, prompt in rows]
        if self._kept:
            cells = [_cells(block, column) for column in self._kept.values()]
            for clip, values in zip(clips, zip(*cells)):
                clip.columns = dict(zip(self._kept, values))
        if "" in paths:
            for number, clip in zip(block.numbers, clips):
                if not clip.path:
                    self._blame(number, clip, "it has no path")
        if self.has_ranges or "#t=" in "".join(paths):
            times = [_cells(block, column) for column in self._times]
            return list(map(self._ranged, block.numbers, clips, *times))
        return clips

    def _ranged(self, number: int, clip: Clip, start: Any, end: Any) -> Clip:
        try:
            return clip if clip.fault else with_range(clip, start, end)
        except ValueError as error:
            self._blame(number, clip, str(error))
            return clip

    def _blame(self, number: int, clip: Clip, fault: str) -> None:
        place = f"{self._place} {number}"
        clip.id = place if clip.id == clip.path else clip.id
        clip.fault = f"{place}: {fault}"
