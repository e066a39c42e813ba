# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Read lists of clips."""

import io
import os
import re
import sys
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import IO

from vllm.logger import init_logger

from ..job import CaptionError
from ..job.clip import Clip
from ..job.paths import clip_path, is_url, without_query
from ..storage.files import open_file
from ..storage.text import Text
from .columns import ColumnChoices, Layout
from .locator import Locator, RemoteLocator
from .packed import DECOMPRESSORS, decompressed, parquet_blocks
from .tables import BadLine, Block, json_blocks, text_blocks

logger = init_logger(__name__)

_TABLES = (".csv", ".tsv")
_JSON_LINES = (".jsonl", ".ndjson")
_PARQUET = (".parquet", ".pq")
MANIFEST_SUFFIXES = (".txt", ".lst", ".list", *_TABLES, *_JSON_LINES, *_PARQUET)
STANDARD_INPUT = "-"


def suffix_of(name: str) -> str:
    _, dot, extension = os.path.basename(name).rpartition(".")
    return dot + extension.lower() if dot else ""


def kind_of(name: str) -> str:
    """Its suffix, or that of the file that was compressed into it."""
    suffix = suffix_of(name := without_query(name))
    return suffix_of(name[: -len(suffix)]) if suffix in DECOMPRESSORS else suffix


class ManifestReader:
    """Turns manifests into clips, and notes which of their columns it has used."""

    def __init__(self, choices: ColumnChoices | None = None) -> None:
        self._choices = choices or ColumnChoices()
        self.ignored: dict[str, None] = {}
        """The columns that nothing has read, in order."""
        self.has_ranges = False

    def read(self, manifest: str) -> Iterator[Clip]:
        return chain.from_iterable(self._read(manifest))

    def _read(self, manifest: str) -> Iterator[list[Clip]]:
        if manifest == STANDARD_INPUT:
            yield from self._parse("standard input", sys.stdin.buffer, None)
            return
        if is_url(manifest):
            name = re.sub("(?<=://)[^/]*@", "", without_query(manifest), count=1)
            with open_file(manifest) as file:
                yield from self._parse(name, file, RemoteLocator(manifest))
            return
        path = Path(manifest)
        with path.open("rb") as file:
            folder = path.parent if path.is_file() else None
            yield from self._parse(clip_path(manifest), file, folder)

    def _parse(
        self, name: str, file: IO[bytes], folder: Path | Locator | None
    ) -> Iterator[list[Clip]]:
        """The clips in a file of any kind. A pipe has no folder and no suffix."""

        def locator(encoding: str = "utf-8") -> Locator:
            if isinstance(folder, Locator):
                return folder
            return Locator(folder or Path(), encoding)

        kind = kind_of(name)
        if (suffix := suffix_of(name)) in DECOMPRESSORS:
            file = io.BytesIO(decompressed(name, suffix, file.read()))
        elif folder is None:
            file = io.BytesIO(data := file.read())
            if data.startswith(b'{"'):
                kind = ".jsonl"
            elif data.startswith(b"PAR1") and data.endswith(b"PAR1"):
                kind = ".parquet"
        if kind in _PARQUET:
            blocks = parquet_blocks(name, file, self._choices.reads)
            return self.clips(blocks, locator(), f"{name}, row")
        text = Text(file.read())
        if not text.is_unicode:
            logger.warning("%s is not UTF-8. Reading it as %s.", name, text.encoding)
        if kind in _JSON_LINES:
            blocks = json_blocks(text)
        else:
            blocks = text_blocks(text, kind in _TABLES, self._choices.holds_paths)
        return self.clips(
            blocks,
            locator("utf-8" if text.is_unicode else text.encoding),
            f"{name}, line",
        )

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
        @lru_cache(256)
        def layout_of(names: tuple[str, ...]) -> Layout:
            layout = Layout(names, self._choices, locator, place)
            self.ignored |= dict.fromkeys(layout.ignored)
            self.has_ranges |= layout.has_ranges
            return layout

        first, has_paths, missing = None, False, set(self._choices.named)
        for block in blocks:
            try:
                layout = layout_of(block.names)
            except ValueError as error:
                raise BadLine(block.numbers[0], error) from None
            missing &= layout.missing
            yield (clips := layout.clips(block))
            first = first or block
            has_paths = has_paths or any(clip.path for clip in clips)
        if first and (missing or not has_paths):
            what = f"a column {min(missing)!r}" if missing else "a path"
            advice = "" if missing else ". Name the clips' one with --path-column"
            raise BadLine(
                first.numbers[0],
                f"neither it nor any other row has {what}. "
                f"Its columns are {', '.join(first.names)}{advice}",
            )
