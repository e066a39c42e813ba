# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Bring an output's lines together by piece and by recording, in little memory.

Lines are stored in the order that they finished, so they are sorted on disk.
"""

import hashlib
import marshal
import sqlite3
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import groupby
from typing import Any

import regex as re

from ...job import CaptionError
from ...job.record import Record

_NUMBER = re.compile("[0-9]+")


@dataclass(frozen=True)
class Piece:
    """The lines about one clip or one stretch of it, or a recording's summaries."""

    recording: bytes
    """What it has in common with the other pieces of its recording."""
    lines: list[Record]

    @property
    def main(self) -> Record:
        """The line that knows most about the piece."""
        return next((line for line in self.lines if line.caption), self.lines[0])

    @property
    def is_summary(self) -> bool:
        return self.lines[0].summarizes is not None


def piece_id(line: Record) -> str:
    return line.id.removesuffix(f"#q={line.question}") if line.question else line.id


def _instant(text: str) -> float:
    time = datetime.fromisoformat(text)
    return time.replace(tzinfo=time.tzinfo or UTC).timestamp()


def span_of(line: Record) -> tuple[float, float] | None:
    """Seconds on the file's clock, or since 1970 for a camera. None for a file."""
    if line.start_utc:
        return _instant(line.start_utc), _instant(line.end_utc or line.start_utc)
    if line.start is None:
        return None
    return line.start, line.end or line.start + (line.duration or 0)


def _recording(line: Record) -> bytes:
    """It sorts as people sort names, with `2.mp4` before `10.mp4`."""
    name = f"{line.camera or ''} {line.recording if line.path else piece_id(line)}"
    padded = _NUMBER.sub(lambda number: number[0].zfill(12), name.casefold())
    digest = hashlib.blake2s(name.encode(errors="surrogatepass"), digest_size=8)
    return padded.encode(errors="replace") + b"\0" + digest.digest()


class SortedLines:
    """A temporary copy of an output, from which its pieces can be read in order."""

    def __init__(self) -> None:
        self.count = 0
        self.questions: set[str] = set()
        """Those that were asked about pieces."""
        self._copy = sqlite3.connect("")

    def close(self) -> None:
        self._copy.close()

    def _row(self, line: Record) -> tuple[Any, ...]:
        self.count += 1
        if line.question and line.summarizes is None:
            self.questions.add(line.question)
        start = -1 if line.summarizes is not None else (span_of(line) or (0,))[0]
        fields = {name: v for name, v in vars(line).items() if v is not None}
        name = piece_id(line).encode(errors="surrogatepass")
        return _recording(line), start, name, marshal.dumps(fields)

    def pieces(self, lines: Iterable[Record], most_by_name: int) -> Iterator[Piece]:
        """Recording by recording, each with its summaries first and then by time.

        Recordings come by name, or at random if there are over `most_by_name` lines.
        """
        run = self._copy.execute
        try:
            run("CREATE TABLE lines (recording, start, piece, fields)")
            insert = "INSERT INTO lines VALUES (?, ?, ?, ?)"
            self._copy.executemany(insert, map(self._row, lines))
            by = "recording" if self.count <= most_by_name else "substr(recording, -8)"
            run(f"CREATE INDEX places ON lines ({by}, start, piece)")
            rows = run(f"SELECT * FROM lines ORDER BY {by}, start, piece")
            for (recording, *_), same in groupby(rows, lambda row: row[:3]):
                found = [Record(**marshal.loads(row[3])) for row in same]
                found.sort(key=lambda line: line.question or "")
                yield Piece(recording, found)
        except sqlite3.OperationalError as error:
            raise CaptionError(
                f"Cannot sort the output for its report: {error}. That needs as much "
                "room as the output has, in the folder that TMPDIR names"
            ) from None
