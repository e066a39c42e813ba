# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Which files and windows have their lines. It is kept on disk, as it has no end."""

import sqlite3
import threading
from collections.abc import Callable, Iterable
from typing import Any

from ..job import CaptionError
from ..job.clip import Clip
from ..job.file_version import FileVersion, short_digest
from ..job.spec import CaptionJob
from ..outputs.briefs import Brief
from ..outputs.jsonl import Output
from ..resuming.conflicts import conflict_of
from .addresses import kind_of_stream

_MARK = "#version="
_TABLES = """
pragma journal_mode = off;
create table lines (id primary key, source, question, start, end) without rowid;
create index by_start on lines (source, start);
create table versions (name, version, mark, primary key (name, version)) without rowid;
create table seen (name primary key, version) without rowid;
"""


def _key(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


class History:
    """What an output holds, and what this run has taken on. Any thread may use it."""

    def __init__(self) -> None:
        # A database without a name is a temporary file that no kill leaves behind.
        self._database = sqlite3.connect("", check_same_thread=False)
        self._database.executescript(_TABLES)
        self._lock = threading.Lock()

    def close(self) -> None:
        with self._lock:
            self._database.close()

    def _ask(self, query: str, *values: Any) -> list[Any]:
        keys = [_key(value) if isinstance(value, str) else value for value in values]
        with self._lock:
            try:
                return self._database.execute(query, keys).fetchall()
            except sqlite3.OperationalError as error:
                raise CaptionError(f"Cannot write a temporary file: {error}") from None

    def read(self, output: Output, job: CaptionJob) -> None:
        """Go on from an output. Raises `CaptionError` if it is another job's."""

        def conflict(line: Brief) -> str | None:
            return conflict_of(job, line, None)

        output.mend()
        output.recover(lambda line: conflict(line) is None)
        for _, lines in output.briefs():
            for line in lines:
                if not (why := conflict(line)):
                    self._add_line(line)
                elif line.error is None:
                    raise CaptionError(
                        f"{output.path} has captions of {why}. Name another output"
                    )

    def _add_line(self, line: Brief) -> None:
        if line.file_version is None and kind_of_stream(line.path):
            return  # A camera's window never comes again.
        self.add([line])
        name, found, digest = (line.source_id or line.id).partition(_MARK)
        self._add_version(name, line.file_version or "", found + digest)

    def _add_version(self, name: str, version: str, mark: str) -> None:
        self._ask(
            "insert or ignore into versions values (?, ?, ?)", name, version, mark
        )

    def add(self, lines: Iterable[Brief | Clip]) -> None:
        for line in lines:
            place = line.source_id, line.question or "", line.start, line.end
            query = "insert or ignore into lines values (?, ?, ?, ?, ?)"
            self._ask(query, line.id, *place)

    def has(self, clip: Clip) -> bool:
        return bool(self._ask("select 1 from lines where id = ?", clip.id))

    def covered_until(self, window: Clip) -> float:
        """How far lines reach into a window. Its file may once have ended in it."""
        query = "select max(end) from lines where source=? and question=? and start=?"
        asked, reached = (window.source_id, window.question or ""), window.start or 0.0
        while reached < (window.end or 0):
            if (end := self._ask(query, *asked, reached)[0][0] or 0) <= reached:
                break
            reached = end
        return reached

    def mark_of(
        self, name: str, version: FileVersion, is_same: Callable[[FileVersion], bool]
    ) -> str:
        """What to add to a file's id: nothing, unless another file has had its name.

        A recorder may use its names again, and the old captions are then all that is
        left of the old files.
        """
        known = self._ask("select version, mark from versions where name = ?", name)
        for stored, mark in known:
            if (old := FileVersion.parse(stored.decode())) and is_same(old):
                return str(mark.decode())
        # Lines without a version are taken for this one, as a finite job takes them.
        is_first = not any(stored for stored, _ in known)
        mark = "" if is_first else _MARK + short_digest(str(version).encode())
        self._add_version(name, str(version), mark)
        return mark

    def has_seen(self, name: str, version: FileVersion) -> bool:
        query = "select 1 from seen where name = ? and version = ?"
        return bool(self._ask(query, name, str(version)))

    def see(self, name: str, version: FileVersion) -> None:
        """This run need not look at that version of the file again."""
        self._ask("insert or replace into seen values (?, ?)", name, str(version))
