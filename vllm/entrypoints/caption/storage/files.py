# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Read a clip's bytes and write a result's, in this process, wherever they lie."""

import mimetypes
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, TYPE_CHECKING, BinaryIO

from vllm.exceptions import GracefulHTTPError, VLLMClientError

from ..job import CaptionError
from ..job.clip import Clip
from ..job.paths import local_file, split_part
from .bucket_paths import BucketPath, Target, in_bucket
from .buckets import Bucket

if TYPE_CHECKING:
    from vllm.multimodal.sources.byte_source import ByteSource

# The longest that a remote file may keep silent.
_SECONDS = 300


def _source(path: str, part: tuple[int, int] | None) -> "ByteSource":
    from vllm.multimodal.sources.file import FileSource

    if file := local_file(path):
        return FileSource(file, part)

    from vllm.connections import global_http_connection
    from vllm.multimodal.sources import http, remote, storage, storage_remote
    from vllm.multimodal.sources.byte_source import HEAD_BYTES

    place: remote.Remote = http.RequestsRemote(path, global_http_connection, _SECONDS)
    if in_bucket(path):
        place = storage_remote.StorageRemote(storage.StorageUrl.parse(path))
    source = remote.RemoteSource(place, remote.FetchLimits(_SECONDS))
    remote.wait_for(remote.start_fetching(source.open(HEAD_BYTES, part)))
    return source


@contextmanager
def open_clip(clip: Clip) -> Iterator["ByteSource"]:
    """Its bytes, which are read as they are asked for. Raises `OSError`."""
    path, part = split_part(clip.path)[0], None
    if clip.stored_in is not None:
        path, offset, size = clip.stored_in
        part = offset, offset + size
    if (file := local_file(path)) and file.exists() and not file.is_file():
        raise OSError(None, "it is not a regular file", path)
    try:
        source = _source(path, part)
        try:
            yield source
        finally:
            source.release()
    except (GracefulHTTPError, VLLMClientError) as error:
        raise OSError(None, str(error), path) from None


@contextmanager
def open_file(path: str) -> Iterator[IO[bytes]]:
    """Open a path or a URL as a file that can seek.

    A local one needs none of the slow imports.
    """
    if local := local_file(path):
        with local.open("rb") as file:
            yield file
        return

    from vllm.multimodal.sources.byte_source import as_file

    with open_clip(Clip(path, path)) as source, as_file(source) as file:
        yield file


def why_unreadable(error: Exception) -> str:
    return str(getattr(error, "strerror", None) or error)


@contextmanager
def writing(
    path: Target, approve: Callable[[Path], None] = lambda _: None
) -> Iterator[BinaryIO]:
    """Open a file for writing, so that it appears whole or not at all.

    `approve` is given the finished copy just before it appears, and may raise.
    """
    try:
        if isinstance(path, BucketPath):
            with tempfile.TemporaryDirectory() as folder:
                with (copy := Path(folder, "copy")).open("wb") as file:
                    yield file
                approve(copy)
                # So that a browser shows a report, and does not download it.
                kind = mimetypes.guess_type(path.name)[0] or "application/octet-stream"
                bucket = Bucket(path.url, "write")
                put = partial(bucket.store.put, attributes={"Content-Type": kind})
                bucket.ask(lambda: put(bucket.key, copy))
            return
        copy = path.with_name(f".{path.name[:50]}.{os.getpid()}")
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with copy.open("wb") as file:
                yield file
            approve(copy)
            copy.replace(path)
        finally:
            copy.unlink(missing_ok=True)
    except OSError as error:
        raise CaptionError(f"Cannot write {path}: {why_unreadable(error)}") from None
