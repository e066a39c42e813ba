# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The output file: locked, appended to line by line, and mended after a crash."""

import fcntl
import io
import json
import os
import shutil
from collections import deque
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from ..job import CaptionError
from ..job.progress import progress_bar
from ..job.record import LINE_START, Record
from .briefs import Brief, count_lines, read_briefs

_BLOCK_BYTES = 1 << 19


class OutputReader:
    """Reads an output. It takes no lock, so a run may still be writing that."""

    def __init__(self, path: Path | str, file: BinaryIO) -> None:
        self.path, self._file = path, file

    def _blocks(self) -> Iterator[tuple[range, bytes]]:
        """The file in blocks of whole lines, each after its ended lines' numbers."""
        size = os.fstat(self._file.fileno()).st_size
        with (
            open(self._file.fileno(), "rb", closefd=False) as file,
            progress_bar("Reading the output", "B", size) as bar,
        ):
            file.seek(0)
            first = 1
            while block := file.read(_BLOCK_BYTES) + file.readline():
                bar.update(len(block))
                yield (numbers := range(first, first + count_lines(block))), block
                first = numbers.stop

    def _records_in(self, block: bytes, first: int) -> dict[int, Record]:
        """By line number. Blank lines and a torn last one are left out."""
        lines = enumerate(io.BytesIO(block), first)
        return {n: record for n, line in lines if (record := self._parse(n, line))}

    def _parse(self, number: int, line: bytes) -> Record | None:
        try:
            return Record.from_line(line)
        except ValueError as error:
            if line.strip() and not _is_torn(line):
                raise CaptionError(f"{self.path}, line {number}: {error}") from None
        return None

    def records(self) -> Iterator[Record]:
        for numbers, block in self._blocks():
            yield from self._records_in(block, numbers.start).values()

    def numbered_records(self) -> Iterator[tuple[int, Record]]:
        for numbers, block in self._blocks():
            yield from self._records_in(block, numbers.start).items()

    def count_lines(self) -> int:
        return sum(len(numbers) for numbers, _ in self._blocks())

    def lines(self) -> Iterator[tuple[Brief, bytes]]:
        """Each line, read and as it is stored."""
        for numbers, block in self._blocks():
            stored = io.BytesIO(block).readlines()
            for number, line in zip(*self._briefs_in(block, numbers)):
                yield line, stored[number - numbers.start].rstrip(b"\n") + b"\n"

    def _briefs_in(
        self, block: bytes, numbers: range
    ) -> tuple[Sequence[int], list[Brief]]:
        if lines := read_briefs(block, len(numbers)):
            return numbers, lines
        records = self._records_in(block, numbers.start)
        return list(records), list(map(Brief.of, records.values()))

    def briefs(self) -> Iterator[tuple[Sequence[int], list[Brief]]]:
        """The lines, many at a time, and their numbers."""
        for numbers, block in self._blocks():
            yield self._briefs_in(block, numbers)


class Output(OutputReader):
    """An output that this run alone may add to."""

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

    def __enter__(self) -> "Output":
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self.close()

    def has_leftovers(self) -> bool:
        """Whether `recover` has anything to look at."""
        return False

    def recover(self, fits: Callable[[Brief], bool]) -> set[int]:
        """Add the lines that earlier runs have left elsewhere, if they fit the job.

        Returns the numbers of the failures that those replace. A local run leaves none.
        """
        return set()

    def mend(self) -> None:
        """Drop a last line that was cut short, or end one that is whole."""
        with self._explaining():
            end = self._file.seek(0, os.SEEK_END)
            if not end or os.pread(self._file.fileno(), 1, end - 1) == b"\n":
                return
            ((numbers, block),) = deque(self._blocks(), maxlen=1)
            last = block.rpartition(b"\n")[2]
            if self._parse(numbers.stop, last) is None:
                self._file.truncate(end - len(last))
            else:
                self._file.write(b"\n")

    def append(self, record: Record) -> None:
        self._write(record.to_line())

    def _write(self, line: bytes) -> None:
        with self._explaining():
            end = self._file.seek(0, os.SEEK_END)
            try:
                while line:
                    line = line[self._file.write(line) :]
            except OSError:
                with suppress(OSError):
                    self._file.truncate(end)
                raise

    def remove(self, unwanted: Container[int]) -> None:
        """Drop these lines in one step, so that a crash leaves all of them or none."""
        copy = self._real.with_name(f".{self._real.name[:50]}.rewrite")
        with self._explaining():
            new = self._lock(copy)
            try:
                new.truncate(0)
                with open(new.fileno(), "ab", closefd=False) as buffered:
                    for numbers, block in self._blocks():
                        lines = enumerate(io.BytesIO(block), numbers.start)
                        buffered.writelines(x for n, x in lines if n not in unwanted)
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
