# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Read a clip's bytes in this process, wherever they lie."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from .job import CaptionError, Clip, local_file


def open_file(path: str) -> BinaryIO:
    """A file that can seek. Raises `OSError`."""
    if (file := local_file(path)) is None:
        raise OSError(0, "it must be a local file", path)
    return file.open("rb")


class _Part(io.RawIOBase):
    """Some of another file's bytes, as a file."""

    def __init__(self, whole: BinaryIO, offset: int, size: int) -> None:
        self._whole, self._offset, self._size, self._at = whole, offset, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = max(0, (0, self._at, self._size)[whence] + offset)
        return self._at

    def readinto(self, buffer: Any) -> int:
        self._whole.seek(self._offset + self._at)
        data = self._whole.read(max(0, min(len(buffer), self._size - self._at)))
        buffer[: len(data)] = data
        self._at += len(data)
        return len(data)


@contextmanager
def open_clip(clip: Clip) -> Iterator[BinaryIO]:
    if clip.stored_in is None:
        with open_file(clip.path) as file:
            yield file
        return
    shard, offset, size = clip.stored_in
    with open_file(shard) as file:
        yield io.BufferedReader(_Part(file, offset, size))


def open_container(file: BinaryIO) -> Any:
    """For PyAV. A playlist names other files, and none of those is opened."""
    import av

    try:
        return av.open(file, "r", container_options={"protocol_whitelist": "none"})
    except av.FFmpegError as error:
        raise ValueError(f"it is not a media file ({error.strerror})") from None


def why_unreadable(error: Exception) -> str:
    return str(getattr(error, "strerror", None) or error)


@contextmanager
def writing(path: Path) -> Iterator[BinaryIO]:
    """The file appears whole or not at all."""
    partial = path.with_name(f".{path.name[:50]}.{os.getpid()}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                yield file
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise CaptionError(f"Cannot write {path}: {why_unreadable(error)}") from None
