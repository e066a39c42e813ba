# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Read lists of clips."""

import os
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain
from pathlib import Path

from vllm.logger import init_logger

from ..job import CaptionError, Clip, clip_path
from .columns import ColumnChoices, Layout
from .locator import Locator
from .tables import BadLine, Block, Text, json_blocks, text_blocks

logger = init_logger(__name__)

_TABLES = (".csv", ".tsv")
_JSON_LINES = (".jsonl", ".ndjson")
MANIFEST_SUFFIXES = (".txt", ".lst", ".list", *_TABLES, *_JSON_LINES)


def suffix_of(name: str) -> str:
    _, dot, extension = os.path.basename(name).rpartition(".")
    return dot + extension.lower() if dot else ""


class ManifestReader:
    def __init__(self, choices: ColumnChoices | None = None) -> None:
        self._choices = choices or ColumnChoices()
        self.ignored: dict[str, None] = {}
        """The columns that nothing has read, in order."""

    def read(self, manifest: str) -> Iterator[Clip]:
        return chain.from_iterable(self._read(manifest))

    def _read(self, manifest: str) -> Iterator[list[Clip]]:
        file = Path(manifest)
        folder = file.parent if file.is_file() else Path()
        place = f"{clip_path(manifest)}, line"
        text, suffix = Text(file.read_bytes()), suffix_of(manifest)
        if not text.encoding.startswith("utf"):
            logger.warning(
                "%s is not UTF-8. Reading it as %s.", manifest, text.encoding
            )
        if suffix in _JSON_LINES:
            blocks = json_blocks(text)
        else:
            blocks = text_blocks(text, suffix in _TABLES, self._choices.holds_paths)
        return self.clips(blocks, Locator(folder, text.encoding), place)

    def clips(
        self, blocks: Iterable[Block], locator: Locator, place: str
    ) -> Iterator[list[Clip]]:
        """`place`, with a row's number after it, says where that row is."""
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
            return layout

        first, has_paths = None, False
        for block in blocks:
            try:
                layout = layout_of(block.names)
            except ValueError as error:
                raise BadLine(block.numbers[0], error) from None
            yield (clips := layout.clips(block))
            first = first or block
            has_paths = has_paths or any(clip.path for clip in clips)
        if first and not has_paths:
            raise BadLine(
                first.numbers[0],
                "neither it nor any other row has a path. Its columns are "
                f"{', '.join(first.names)}. Call the one with the clips `path`",
            )


def read_manifest(manifest: Path) -> Iterator[Clip]:
    return ManifestReader().read(str(manifest))
