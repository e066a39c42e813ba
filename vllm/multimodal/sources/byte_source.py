# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A file that is read by byte ranges, wherever it lies."""

import io
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import IO, Any, TypeVar, cast

from vllm.exceptions import VLLMUnprocessableEntityError
from vllm.utils.mem_constants import KiB_bytes, MiB_bytes

_Result = TypeVar("_Result")

Range = tuple[int, int]
"""The first byte, and the one after the last."""

SMALL_FILE_BYTES = 32 * MiB_bytes
"""Up to this size, reading a whole file costs little beside decoding it."""
HEAD_BYTES = 256 * KiB_bytes
"""The least that is worth a request of its own."""

# Each read hands the GIL over, and each byte of it is held in memory.
_BATCH_BYTES = 4 * MiB_bytes
_MAX_READ_AHEAD_BYTES = 16 * MiB_bytes


class SourceError(VLLMUnprocessableEntityError):
    """Not a `ValueError` or an `OSError`, which decoders take for a damaged file."""

    metric_cause = "download"


class SourceChangedError(SourceError):
    def __init__(self) -> None:
        super().__init__("The media file changed while it was being read.")


class ByteSource(ABC):
    """`len`, slicing and `bytes` work as they would on the file's content.

    All reads come from one version of the file, or raise `SourceChangedError`.
    """

    size: int
    version: str | None = None
    """Equal for two sources only if their content is. None if that cannot be told."""
    offset = 0
    """Where the content begins, if it is a member of a larger file."""

    @abstractmethod
    def _read(self, start: int, stop: int) -> bytes:
        """Exactly these bytes of the whole file."""

    def _narrow(self, part: Range | None) -> None:
        if part is None:
            return
        if not 0 <= part[0] <= part[1] <= self.size:
            raise ValueError(
                f"Bytes {part[0]} to {part[1] - 1} are not all in the file, "
                f"which has {self.size}."
            )
        self.offset, self.size = part[0], part[1] - part[0]
        self.version = self.version and f"{self.version} {part}"

    def prefetch(self, ranges: Iterable[Range]) -> None:  # noqa: B027
        """Say what will be read next, so that it can be fetched side by side."""

    def release(self) -> None:  # noqa: B027
        """Give back open files and disk space. A later read takes them again."""

    def close(self) -> None:
        """Give them back at once. Nothing may be read afterwards."""
        self.release()

    def by_version(self, read: Callable[[], _Result]) -> _Result:
        """Call `read`, which may look things up by `version`, anew if that is lost."""
        return read()

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, where: slice) -> bytes:
        start, stop, step = where.indices(self.size)
        if start >= stop:
            return b""
        return self._read(self.offset + start, self.offset + stop)[::step]

    def __bytes__(self) -> bytes:
        return self[:]

    def __reduce__(self) -> tuple[Any, ...]:
        return bytes, (bytes(self),)

    def read_each(self, extents: Sequence[Sequence[int]]) -> Iterator[memoryview]:
        """The bytes at each offset and size. Neighbours share one read."""
        first = 0
        while first < len(extents):
            start, stop, after = extents[first][0], sum(extents[first]), first + 1
            while after < len(extents):
                at, size = extents[after]
                if not 0 <= at - stop <= HEAD_BYTES or at - start > _BATCH_BYTES:
                    break
                stop, after = at + size, after + 1
            batch = memoryview(self[start:stop])
            for at, size in extents[first:after]:
                yield batch[at - start : at - start + size]
            first = after


Content = bytes | ByteSource


class MemorySource(ByteSource):
    def __init__(self, data: bytes) -> None:
        self.data, self.size = data, len(data)

    def _read(self, start: int, stop: int) -> bytes:
        return self.data[start:stop]


class _Reader(io.BufferedIOBase):
    """FFmpeg takes a failed read for the file's end, so the error waits for `exit`."""

    def __init__(self, source: ByteSource) -> None:
        self._source = source
        self._at = self._began = self._ahead = 0
        self._error: Exception | None = None

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._at = max(0, (0, self._at, len(self._source))[whence] + offset)
        return self._at

    def read(self, size: int | None = -1) -> bytes:
        stop = len(self._source) if size is None or size < 0 else self._at + size
        if self._error is not None:
            return b""
        try:
            self._read_ahead(stop)
            data = self._source[self._at : stop]
        except Exception as error:
            self._error, data = error, b""
        self._at += len(data)
        return data

    def _read_ahead(self, stop: int) -> None:
        """By as much as has been read in a row."""
        if not self._began <= self._at <= self._ahead + HEAD_BYTES:
            self._began = self._ahead = self._at
        if stop > self._ahead:
            more = min(max(self._at - self._began, HEAD_BYTES), _MAX_READ_AHEAD_BYTES)
            self._ahead = max(stop, self._at + more)
            self._source.prefetch([(self._at, self._ahead)])

    def __exit__(self, *_: object) -> None:
        self.close()
        if self._error is not None:
            raise self._error


@contextmanager
def releasing(content: Content) -> Iterator[None]:
    try:
        yield
    finally:
        if isinstance(content, ByteSource):
            content.release()


def as_file(content: Content) -> IO[bytes]:
    """Use it in a `with` block, whose end raises what a read of a source raised."""
    if isinstance(content, ByteSource):
        return cast(IO[bytes], _Reader(content))
    return io.BytesIO(content)
