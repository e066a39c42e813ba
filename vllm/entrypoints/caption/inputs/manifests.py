# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Read lists of clips."""

import io
import os
import shlex
import sys
from collections.abc import Container, Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from itertools import chain, groupby
from pathlib import Path
from typing import IO, Any

import regex as re

from vllm.logger import init_logger

from ..job import CaptionError
from ..job.clip import Clip
from ..job.paths import clip_path, is_url, without_query
from ..storage.files import open_file
from ..storage.shards import Members
from ..storage.text import Text
from .columns import ColumnChoices
from .layout import Layout
from .locator import Locator, RemoteLocator
from .packed import DECOMPRESSORS, decompressed, parquet_blocks
from .ranges import ranges_column
from .tables import BadLine, Block, column_key, json_blocks, text_blocks, with_fields

logger = init_logger(__name__)

_TABLES = (".csv", ".tsv")
_JSON_LINES = (".jsonl", ".ndjson")
_PARQUET = (".parquet", ".pq")
MANIFEST_SUFFIXES = (".txt", ".lst", ".list", *_TABLES, *_JSON_LINES, *_PARQUET)
STANDARD_INPUT = "-"
# A `Clip.row` is its manifest's index times this, and its number there.
_MOST_ROWS = 1 << 32
# What pandas calls the index that it saves.
_ROW_NUMBERS = re.compile(r"|Unnamed: \d+|__index_level_\d+__")


def suffix_of(name: str) -> str:
    _, dot, extension = os.path.basename(name).rpartition(".")
    return dot + extension.lower() if dot else ""


def kind_of(name: str) -> str:
    """Its suffix, or that of the file that was compressed into it."""
    suffix = suffix_of(name := without_query(name))
    return suffix_of(name[: -len(suffix)]) if suffix in DECOMPRESSORS else suffix


class _Manifest:
    """A file of rows, which can be read more than once."""

    def __init__(self, given: str, choices: ColumnChoices) -> None:
        self._given, self._choices = given, choices
        self._piped: bytes | None = None
        self._encoding, self._unit = "utf-8", "line"
        if given == STANDARD_INPUT:
            self._name, self._piped = "standard input", sys.stdin.buffer.read()
        elif is_url(given):
            self._name = re.sub("(?<=://)[^/]*@", "", without_query(given), count=1)
        else:
            self._name = clip_path(given)
            self._piped = None if Path(given).is_file() else Path(given).read_bytes()

    @property
    def place(self) -> str:
        """With a row's number after it, it says where that row is."""
        return f"{self._name}, {self._unit}"

    def locator(self) -> Locator:
        if is_url(self._given):
            return RemoteLocator(self._given)
        folder = Path(self._given).parent if self._piped is None else Path()
        return Locator(folder, self._encoding)

    @contextmanager
    def reading(self, only: Container[int] | None = None) -> Iterator[Iterator[Block]]:
        """Its rows. Given `only` some numbers, at least those, with all their cells."""
        with (
            open_file(self._given) if self._piped is None else io.BytesIO(self._piped)
        ) as file:
            yield self._blocks(file, only)

    def _blocks(self, file: IO[bytes], only: Container[int] | None) -> Iterator[Block]:
        name, kind = self._name, kind_of(self._name)
        if (suffix := suffix_of(name)) in DECOMPRESSORS:
            file = io.BytesIO(decompressed(name, suffix, file.read()))
        elif (piped := self._piped) is not None:
            # A pipe need not have a name that tells its kind.
            if piped.startswith(b'{"'):
                kind = ".jsonl"
            elif piped.startswith(b"PAR1") and piped.endswith(b"PAR1"):
                kind = ".parquet"
        if kind in _PARQUET:
            self._unit = "row"
            reads = self._choices.reads if only is None else bool
            return parquet_blocks(name, file, reads, only, self._choices.reads_lists)
        text = Text(file.read())
        if not text.is_unicode and only is None:
            logger.warning("%s is not UTF-8. Reading it as %s.", name, text.encoding)
            self._encoding = text.encoding
        if kind in _JSON_LINES:
            return json_blocks(text)
        return text_blocks(text, kind in _TABLES, self._choices.holds_paths)


class ManifestReader:
    """Turns manifests into clips, and notes which of their columns it has used."""

    def __init__(self, choices: ColumnChoices | None = None) -> None:
        self._choices = choices or ColumnChoices()
        self._members = Members()
        self._read: list[_Manifest] = []
        self._meaningful: set[str] = set()
        self._have_more: set[int] = set()
        """The manifests whose rows may differ where their clips do not."""
        self.ignored: dict[str, None] = {}
        """The columns that nothing has read, in order."""
        self.time_columns: dict[str, None] = {}

    def read(self, given: str) -> Iterator[Clip]:
        return chain.from_iterable(self._batches(given))

    def _batches(self, given: str) -> Iterator[list[Clip]]:
        self._read.append(manifest := _Manifest(given, self._choices))
        with manifest.reading() as blocks:
            yield from self.clips(blocks, manifest.locator(), manifest.place)

    def clips(
        self, blocks: Iterable[Block], locator: Locator, place: str
    ) -> Iterator[list[Clip]]:
        """The clips of some rows. `place` and a row's number say where that row is."""
        try:
            yield from self._clips(blocks, locator, place)
        except BadLine as bad:
            raise CaptionError("{} {}: {}".format(place, *bad.args)) from None

    def _clips(
        self, blocks: Iterable[Block], locator: Locator, place: str
    ) -> Iterator[list[Clip]]:
        index = len(self._read) - 1

        @lru_cache(256)
        def layout_of(names: tuple[str, ...], ranges: str | None) -> Layout:
            layout = Layout(names, self._choices, locator, place, self._members, ranges)
            holders = {column_key(name).partition(".")[0] for name in fields}
            self.ignored |= {
                n: None for n in layout.ignored if column_key(n) not in holders
            }
            self.time_columns |= dict.fromkeys(layout.time_names)
            self._meaningful |= layout.meaningful
            # An output has a line for each of a clip's questions.
            if not layout.is_output and set(map(column_key, names)) - layout.meaningful:
                self._have_more.add(index)
            return layout

        first, has_paths, missing = None, False, set(self._choices.named)
        fields = [name for name in self._choices.named if "." in name]
        ranges, ignored = None, set(map(column_key, self._choices.ignore))
        for block in blocks:
            block = with_fields(block, fields)
            ranges = ranges or ranges_column(block, ignored)
            try:
                layout = layout_of(block.names, ranges)
            except ValueError as error:
                raise BadLine(block.numbers[0], error) from None
            missing &= layout.missing
            clips = layout.clips(block, index * _MOST_ROWS)
            if ".tar/" in "".join([clip.path for clip in clips]).lower():
                clips = list(map(self._members.locate, clips))
            yield clips
            first = first or block
            has_paths = has_paths or layout.has_paths
        if first and (missing or not has_paths):
            what = f"a column {min(missing)!r}" if missing else "a path"
            advice = "" if missing else ". Name the clips' one with --path-column"
            raise BadLine(
                first.numbers[0],
                f"neither it nor any other row has {what}. "
                f"Its columns are {', '.join(first.names)}{advice}",
            )

    def check_repeats(self, repeats: Iterable[tuple[int, int]]) -> None:
        """End the run if two rows that gave the same clip differ in other cells.

        Those are read only now, since most manifests have no repeats.
        """
        firsts = {
            repeat: first
            for first, repeat in repeats
            if {first // _MOST_ROWS, repeat // _MOST_ROWS} <= self._have_more
        }
        kept, originals = dict[int, dict[str, Any]](), set(firsts.values())
        for row, cells in self._cells_of(originals | firsts.keys()):
            if row in originals:
                kept[row] = cells
            other = kept.get(firsts.get(row, -1), {})
            # As text, since NaN does not equal itself.
            if unlike := [
                n for n in cells if str(other.get(n, cells[n])) != str(cells[n])
            ]:
                raise CaptionError(
                    f"{self._place(firsts[row])} and {self._place(row)} name the same "
                    f"clip, but differ in {', '.join(unlike)}. If they are stretches "
                    "of it, give --start-column and --end-column. To caption each row, "
                    "give --id-column. To merge them, give --ignore-columns "
                    + shlex.quote(",".join(unlike))
                )

    def _place(self, row: int) -> str:
        return f"{self._read[row // _MOST_ROWS].place} {row % _MOST_ROWS}"

    def _cells_of(self, rows: set[int]) -> Iterator[tuple[int, dict[str, Any]]]:
        """These rows in order, with the cells that are no part of their clips."""
        for index, its_rows in groupby(sorted(rows), lambda row: row // _MOST_ROWS):
            numbers = {row % _MOST_ROWS for row in its_rows}
            with self._read[index].reading(numbers) as blocks:
                for block in (b for b in blocks if not numbers.isdisjoint(b.numbers)):
                    columns = {
                        name: column
                        for name, column in zip(block.names, block.columns)
                        if column_key(name) not in self._meaningful
                        and not _ROW_NUMBERS.fullmatch(name)
                    }
                    for at, number in enumerate(block.numbers):
                        if number in numbers:
                            cells = {name: each[at] for name, each in columns.items()}
                            yield index * _MOST_ROWS + number, cells
