# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A local file, or a member of a local archive, as a source of byte ranges."""

import os
import time
from io import FileIO
from pathlib import Path

from .byte_source import ByteSource, Range, SourceChangedError


def _identity(status: os.stat_result) -> tuple[int, ...]:
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns


def _is_settled(status: os.stat_result) -> bool:
    """A write in the same tick of the file system's clock would leave no trace."""
    tick_ns = 20_000_000 if status.st_ctime_ns % 10**9 else 2 * 10**9
    return abs(time.time_ns() - status.st_ctime_ns) > tick_ns


class FileSource(ByteSource):
    """It is not mapped, as a file that shrinks under a mapping kills the process."""

    def __init__(self, path: Path, part: Range | None = None) -> None:
        """For a member of a tar file, `part` is `(offset_data, offset_data + size)`."""
        self._path = path.absolute()
        self._file = FileIO(path)
        status = os.fstat(self._file.fileno())
        self._identity, self.size = _identity(status), status.st_size
        if _is_settled(status):
            self.version = f"{self._path!r} {self._identity} {status.st_ctime_ns}"
        self._narrow(part)

    def _read(self, start: int, stop: int) -> bytes:
        if (file := self._file).closed:
            file = self._file = FileIO(self._path)
        pieces = []
        # One call gives at most 2 GiB.
        while start < stop and (piece := os.pread(file.fileno(), stop - start, start)):
            pieces.append(piece)
            start += len(piece)
        if start < stop or _identity(os.fstat(file.fileno())) != self._identity:
            raise SourceChangedError
        return b"".join(pieces)

    def release(self) -> None:
        self._file.close()
