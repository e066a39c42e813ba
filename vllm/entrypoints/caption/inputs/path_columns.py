# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Find the file, or the cameras, that each of a manifest's rows names."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from .lists import has_lists
from .locator import Locator
from .tables import BadLine, Block
from .views import (
    Cameras,
    cameras_among_tracks,
    is_saved_file,
    listed_cameras,
    lists_cameras,
    named_cameras,
)


class PathColumns:
    """The columns in which a row's paths are looked for."""

    def __init__(
        self,
        locator: Locator,
        plain: Sequence[int] = (),
        listing: Sequence[int] = (),
        cameras: Mapping[str, int | None] | None = None,
    ) -> None:
        """A row has all the `cameras`, if there are any.

        Otherwise the first cell counts that is a list in a column of `listing`, or
        that is not empty in a `plain` one.
        """
        self._locator, self._plain, self._listing = locator, plain, listing
        self._cameras = cameras or {}
        named = (column for column in self._cameras.values() if column is not None)
        self.columns = [*listing, *plain, *named]

    def read(self, block: Block) -> tuple[Sequence[str], dict[int, Cameras | str]]:
        """Each row's first path, and by place the cameras of those that list them.

        A row whose cameras cannot be read has no path, and its fault in their place.
        """
        if self._plain and not self._listing:
            cells = block.columns[self._plain[0]]
            with suppress(TypeError):
                has_tracks = "#" in (text := "".join(cells)) and "&track=" in text
                is_plain = not (has_tracks or has_lists(cells))
                if is_plain and (paths := self._locator.locate_plain(cells)):
                    return paths, {}
        paths, cameras = list[str](), dict[int, Cameras | str]()
        read = {at: block.columns[at] for at in self.columns if block.columns[at]}
        for at, (number, *cells) in enumerate(zip(block.numbers, *read.values())):
            try:
                found = self._row(number, dict(zip(read, cells)))
            except ValueError as error:
                found, cameras[at] = "", str(error)
            if isinstance(found, dict):
                found, cameras[at] = next(iter(found.values())), found
            paths.append(found)
        return paths, cameras

    def _row(self, number: int, cells: dict[Any, Any]) -> str | Cameras:
        if self._cameras:
            named = {name: cells.get(at) for name, at in self._cameras.items()}
            return named_cameras(named, self._locator)
        for column, cell in cells.items():
            if lists_cameras(cell, self._locator):
                return listed_cameras(cell, self._locator)
            if column in self._plain and (path := self._path(number, cell)):
                return cameras_among_tracks(path) or path
        return ""

    def _path(self, number: int, name: Any) -> str:
        if is_saved_file(name):
            if name.get("bytes"):
                raise BadLine(number, "it holds a file, and not a file's path")
            name = name.get("path")
        if name is not None and not isinstance(name, str):
            raise BadLine(number, "its path is not text")
        try:
            return self._locator.locate(name) if name and not name.isspace() else ""
        except ValueError as error:
            raise BadLine(number, error) from None
