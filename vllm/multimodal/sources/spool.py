# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Hold the ranges of a remote file that have been fetched."""

import errno
import threading
from contextlib import suppress
from http import HTTPStatus
from tempfile import SpooledTemporaryFile

from blake3 import blake3

from vllm.exceptions import GracefulHTTPError
from vllm.utils.mem_constants import MiB_bytes

from ..loading.waits import MediaCancelledError, PassingError
from .byte_source import Range
from .ranges import merged, missing, pieces


class SpoolFullError(PassingError, GracefulHTTPError):
    metric_cause = "busy"

    def __init__(self) -> None:
        super().__init__(
            "The server's temporary folder has no room for the download. See TMPDIR.",
            HTTPStatus.SERVICE_UNAVAILABLE,
        )


class Spool:
    """A sparse temporary file, which any thread may use."""

    def __init__(self, memory_bytes: int) -> None:
        """A file of up to `memory_bytes` stays in memory."""
        self._memory_bytes = memory_bytes
        self._file: SpooledTemporaryFile[bytes] | None = None
        self._lock = threading.RLock()
        self._is_closed = False
        self.present: list[Range] = []

    def write(self, at: int, chunk: bytes, file_size: int | None) -> None:
        with self._lock:
            if self._is_closed:
                raise MediaCancelledError
            try:
                if self._file is None:
                    self._file = SpooledTemporaryFile(self._memory_bytes)  # noqa: SIM115
                    if (file_size or 0) > self._memory_bytes:
                        self._file.rollover()
                self._file.seek(at)
                self._file.write(chunk)
                self._file.flush()
            except OSError as error:
                if error.errno in (errno.ENOSPC, errno.EDQUOT):
                    raise SpoolFullError from None
                raise

    def mark_present(self, done: Range) -> None:
        with self._lock:
            self.present = merged([*self.present, done])

    def read(self, start: int, stop: int) -> bytes | None:
        """None unless all of it is present."""
        with self._lock:
            if self._is_closed:
                raise MediaCancelledError
            if self._file is None or missing([(start, stop)], self.present):
                return None
            self._file.seek(start)
            return self._file.read(stop - start)

    def digest(self, span: Range) -> str:
        digest = blake3()
        for piece in pieces([span], MiB_bytes):
            digest.update(self.read(*piece) or b"")
        return digest.hexdigest()

    def clear(self, wants_digests: bool = False) -> dict[Range, str]:
        """Give its space back. The digests are those of the ranges that it held."""
        with self._lock:
            digests = {r: self.digest(r) for r in self.present if wants_digests}
            if self._file is not None:
                with suppress(OSError):  # A full disk fails the last flush again.
                    self._file.close()
            self._file, self.present = None, []
        return digests

    def close(self) -> None:
        """Clear it for good. A thread that still uses it is cancelled."""
        with self._lock:
            self._is_closed = True
            self.clear()
