# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A local file, or a member of a local archive, as a source of byte ranges."""

import os
import time
from io import FileIO
from pathlib import Path

from .byte_source import ByteSource, Range, SourceChangedError

_TICK_SECONDS = 0.02


def _identity(status: os.stat_result) -> tuple[int, ...]:
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns


def _is_settled(status: os.stat_result) -> bool:
    """A write in the same tick of the file system's clock would leave no trace."""
    tick = _TICK_SECONDS if status.st_ctime_ns % 10**9 else 2
    return abs(time.time() - status.st_ctime) > tick


class FileSource(ByteSource):
    """It is not mapped, as a file that shrinks under a mapping kills the process."""

    def __init__(self, path: Path, part: Range | None = None) -> None:
        """For a member of a tar file, `part` is `(offset_data, offset_data + size)`."""
        self._path = path.absolute()
        self._file = FileIO(path)
        if not _is_settled(status := os.fstat(self._file.fileno())):
            time.sleep(_TICK_SECONDS)
            status = os.fstat(self._file.fileno())
        self._status, self.size = status, status.st_size
        if _is_settled(status):
            self.version = f"{self._path!r} {_identity(status)} {status.st_ctime_ns}"
        self._narrow(part)

    def _is_unchanged(self, status: os.stat_result) -> bool:
        """`cp -p` sets the modification time back, but nothing can so set `st_ctime`.

        That also moves when an open file is deleted, which leaves its content alone.
        """
        is_untouched = status.st_ctime_ns == self._status.st_ctime_ns
        is_same = _identity(status) == _identity(self._status)
        return is_same and (is_untouched or not status.st_nlink)

    def _read(self, start: int, stop: int) -> bytes:
        if (file := self._file).closed:
            try:
                file = self._file = FileIO(self._path)
            except FileNotFoundError:
                raise SourceChangedError from None
        pieces = []
        # One call gives at most 2 GiB.
        while start < stop and (piece := os.pread(file.fileno(), stop - start, start)):
            pieces.append(piece)
            start += len(piece)
        if start < stop or not self._is_unchanged(os.fstat(file.fileno())):
            raise SourceChangedError
        return b"".join(pieces)

    def release(self) -> None:
        self._file.close()
