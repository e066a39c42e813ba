# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Join lines that were left elsewhere to an output, so that each is there once."""

from collections.abc import Callable, Iterator
from pathlib import Path

from ..job import CaptionError
from .briefs import Brief
from .jsonl import OutputReader


class Leftovers:
    """Picks the lines that an output lacks. They are to be appended in that order."""

    def __init__(self, output: OutputReader, fits: Callable[[Brief], bool]) -> None:
        """`fits` says whether the output's job could have written a line."""
        self._fits, self._count = fits, output.count_lines()
        self._captions: dict[str, int] = {}
        self._failures: dict[str, int] = {}
        self.outdone: set[int] = set()
        """The numbers of the output's failures for which a caption was picked."""
        self.unfit: set[Path] = set()
        """The files with captions that cannot be added, and so must be kept."""
        for numbers, lines in output.briefs():
            for number, line in zip(numbers, lines):
                self._note(number, line)

    def _note(self, number: int, line: Brief) -> None:
        if line.error is not None:
            self._failures[line.id] = number
            return
        self._captions[line.id] = hash(line.path)
        if line.id in self._failures:
            self.outdone.add(self._failures.pop(line.id))

    def _is_lacking(self, line: Brief, path: Path) -> bool:
        is_captioned = line.id in self._captions
        if line.error is not None:
            return not (is_captioned or line.id in self._failures) and self._fits(line)
        is_other_file = is_captioned and self._captions[line.id] != hash(line.path)
        if is_other_file or not self._fits(line):
            self.unfit.add(path)
            return False
        return not is_captioned

    def pick(self, path: Path) -> Iterator[bytes]:
        with path.open("rb") as file:
            try:
                for line, stored in OutputReader(path, file).lines():
                    if self._is_lacking(line, path):
                        self._count += 1
                        self._note(self._count, line)
                        yield stored
            except CaptionError:
                self.unfit.add(path)
