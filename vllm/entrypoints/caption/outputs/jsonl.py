# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The output file: locked, appended to line by line, and mended after a crash."""

import fcntl
import io
import json
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from ..job import CaptionError
from ..progress import progress_bar
from ..record import LINE_START, Record, count_lines

Sift = Callable[[bytes], list[int] | None]
"""Deals with some lines of a block. Gives the places of the others, or None for all."""

_BLOCK_BYTES = 1 << 18


class OutputReader:
    """It takes no lock, so it can read what a run is still writing."""

    def __init__(self, path: Path | str, file: BinaryIO) -> None:
        self.path, self._file = path, file

    def _blocks(self) -> Iterator[bytes]:
        """The file, in whole lines."""
        size = os.fstat(self._file.fileno()).st_size
        with (
            open(self._file.fileno(), "rb", closefd=False) as file,
            progress_bar("Reading the output", "B", size) as bar,
        ):
            file.seek(0)
            while block := file.read(_BLOCK_BYTES) + file.readline():
                bar.update(len(block))
                yield block

    def _read(
        self, sift: Sift | None
    ) -> Iterator[tuple[bytes, dict[int, Record | None]]]:
        """Blocks, and by place the records that were read: None if blank or torn."""
        first = 1
        for block in self._blocks():
            places = sift(block) if sift else None
            records = {}
            if places != []:
                lines = io.BytesIO(block).readlines()
                for place in places or range(len(lines)):
                    records[place] = self._parse(first + place, lines[place])
            yield block, records
            first += count_lines(block)

    def _parse(self, number: int, line: bytes) -> Record | None:
        try:
            return Record.from_line(line)
        except ValueError as error:
            if line.strip() and not _is_torn(line):
                raise CaptionError(f"{self.path}, line {number}: {error}") from None
        return None

    def records(self, sift: Sift | None = None) -> Iterator[Record]:
        for _, records in self._read(sift):
            yield from filter(None, records.values())


class Output(OutputReader):
    def __init__(self, path: Path, name: str | None = None) -> None:
        """`name` stands for it in messages."""
        self._real = Path(os.path.realpath(path))
        self.path = name or path
        if path.exists() and not path.is_file():
            raise CaptionError(f"The output, {path}, must be a regular file")
        with self._explaining():
            self._real.parent.mkdir(parents=True, exist_ok=True)
            super().__init__(self.path, self._lock(self._real))

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except BlockingIOError:
            raise CaptionError(f"Another run is writing to {self.path}") from None
        except OSError as error:
            raise CaptionError(f"Cannot write {self.path}: {error.strerror}") from None

    @staticmethod
    def _lock(path: Path) -> BinaryIO:
        while True:
            file = path.open("a+b", buffering=0)
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                # The last holder may have replaced the file since it was opened.
                if os.path.samestat(os.fstat(file.fileno()), path.stat()):
                    return file
            except OSError:
                file.close()
                raise
            file.close()

    def close(self) -> None:
        with self._explaining(), self._file:
            os.fsync(self._file.fileno())

    def mend(self) -> None:
        """Drop a last line that was cut short, or end one that is whole."""
        with self._explaining():
            end = self._file.seek(0, os.SEEK_END)
            if not end or os.pread(self._file.fileno(), 1, end - 1) == b"\n":
                return
            number = 1
            for block in self._blocks():
                number += count_lines(block)
            last = block.rpartition(b"\n")[2]
            if self._parse(number, last) is None:
                self._file.truncate(end - len(last))
            else:
                self._file.write(b"\n")

    def append(self, record: Record) -> None:
        line = record.to_line()
        with self._explaining():
            end = self._file.seek(0, os.SEEK_END)
            try:
                while line:
                    line = line[self._file.write(line) :]
            except OSError:
                with suppress(OSError):
                    self._file.truncate(end)
                raise

    def remove(
        self, is_unwanted: Callable[[Record], bool], sift: Sift | None = None
    ) -> None:
        """Replace the file in one step, so that a crash leaves the old or the new."""
        copy = self._real.with_name(f".{self._real.name[:50]}.rewrite")
        with self._explaining():
            new = self._lock(copy)
            try:
                new.truncate(0)
                with open(new.fileno(), "ab", closefd=False) as buffered:
                    for block, records in self._read(sift):
                        lines = io.BytesIO(block).readlines()
                        for place, record in records.items():
                            if record is None or is_unwanted(record):
                                lines[place] = b""
                        buffered.writelines(lines)
                os.fsync(new.fileno())
                shutil.copymode(self._real, copy)
                copy.replace(self._real)
            except BaseException:
                copy.unlink(missing_ok=True)
                new.close()
                raise
            self._file.close()
            self._file = new


def _is_torn(line: bytes) -> bool:
    # After a power cut, some file systems show unwritten data as zeros.
    text = line.rstrip(b"\0")
    is_ours = text.startswith(LINE_START) or LINE_START.startswith(text)
    return is_ours and not line.endswith(b"\n") and not _is_json(line)


def _is_json(line: bytes) -> bool:
    try:
        json.loads(line)
    except ValueError:
        return False
    return True
