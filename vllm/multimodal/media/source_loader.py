# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Load a media item from a source of byte ranges, for a `MediaConnector`."""

import asyncio
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

from urllib3.util import parse_url

from vllm import envs
from vllm.connections import HTTPConnection, HTTPResponseSizeExceededError
from vllm.utils.media_fragments import fragment_value
from vllm.utils.mem_constants import MiB_bytes

from ..audio_decoders.labels import with_header
from ..loading.byte_budget import Claim
from ..loading.context import current_context
from ..loading.waits import run_cancellably
from ..sources.byte_source import (
    HEAD_BYTES,
    SMALL_FILE_BYTES,
    ByteSource,
    MemorySource,
    Range,
    releasing,
)
from ..sources.file import FileSource
from ..sources.file_errors import reading
from ..sources.http import AiohttpRemote, RequestsRemote
from ..sources.remote import (
    FetchLimits,
    Remote,
    RemoteSource,
    Reply,
    start_fetching,
    wait_for,
)
from ..sources.storage import allowed_object, is_storage_url
from ..sources.storage_remote import StorageRemote
from ..video_decoders.limits import check_file_size
from .base import MediaIO

if TYPE_CHECKING:
    from .connector import MediaConnector

# Most clips then take one request.
_FIRST_REQUEST_BYTES = 8 * MiB_bytes


def byte_range_of(url: str) -> Range | None:
    """`#bytes=FIRST-LAST` names a member of an archive. It counts as HTTP does."""
    if (value := fragment_value(url, "bytes")) is None:
        return None
    first, _, last = value.partition("-")
    if not (first.isdecimal() and last.isdecimal() and int(first) <= int(last)):
        raise ValueError("A byte range is #bytes=FIRST-LAST, as in #bytes=512-1023.")
    return int(first), int(last) + 1


@contextmanager
def _closed_on_failure(source: ByteSource) -> Iterator[None]:
    """The traceback would keep its spool until a garbage collection."""
    try:
        yield
    except BaseException:
        source.close()
        raise


class SourceLoader:
    """One item's way from its URL to its `MediaIO`."""

    def __init__(
        self,
        connector: "MediaConnector",
        url: str,
        media_io: MediaIO[Any],
        timeout: float | None,
        explain: Callable[[Exception], Exception],
    ) -> None:
        """`explain` turns the error of a fetch into what the request is told."""
        self._connector, self._url, self._io = connector, url, media_io
        self._timeout, self._explain = timeout, explain
        self._spec, self._part = parse_url(url), byte_range_of(url)
        self._modality = getattr(media_io, "modality", None)
        self._has_range = current_context().time_range is not None
        self._is_http = self._spec.scheme in ("http", "https")
        is_whole = self._is_http and not (self._part or self._has_range)
        self._is_cached = is_whole and bool(connector._media_cache_dir)

    @property
    def applies(self) -> bool:
        """If not, the connector reads the whole file in its own way."""
        if is_storage_url(self._url):
            return True
        if self._part is not None:
            return self._is_http or self._spec.scheme == "file"
        # A connection of another class may sign or route its downloads.
        if not self._is_http or type(self._connector.connection) is not HTTPConnection:
            return False
        return self._modality in ("audio", "video")

    def _remote(self, is_async: bool) -> Remote:
        if is_storage_url(self._url):
            own = self._connector.allowed_media_storage_prefixes
            prefixes = own or current_context().storage_prefixes
            return StorageRemote(allowed_object(self._url, prefixes))
        self._connector._assert_url_in_allowed_media_domains(self._spec)
        url = self._spec._replace(fragment=None).url
        connection = self._connector.connection
        if is_async and type(connection) is HTTPConnection:
            return AiohttpRemote(url)
        return RequestsRemote(url, connection, self._timeout)

    def _is_read_whole(self, size: int) -> bool:
        # `VLLM_MEDIA_CACHE` asks for whole downloads, where the limit allows them.
        limit = envs.VLLM_MAX_MEDIA_DOWNLOAD_SIZE_MB * MiB_bytes
        return (self._is_cached and size <= limit) or not self._io.reads_in_parts(size)

    def _check_size(self, size: int) -> None:
        """For a file that must be read whole, before it is."""
        if self._modality == "video":
            check_file_size(size)
        if (most := self._io.get_max_bytes()) is not None and size > most:
            raise HTTPResponseSizeExceededError(most, size)

    def _bytes_held(self, reply: Reply) -> int:
        """Later ranges go to disk, and are fetched only while it has a thread."""
        if reply.start is None or reply.size is None:
            return reply.size or SMALL_FILE_BYTES
        size = self._part[1] - self._part[0] if self._part else reply.size
        return size if self._is_read_whole(size) else _FIRST_REQUEST_BYTES

    def _remote_source(self, is_async: bool, claim: Claim) -> RemoteSource:
        limits = FetchLimits(
            self._timeout,
            self._connector.download_budget,
            lambda reply: claim.take(self._bytes_held(reply)),
        )
        return RemoteSource(self._remote(is_async), limits, self._explain)

    async def _open_remote(self, source: RemoteSource) -> ByteSource:
        if self._is_cached:
            data = await asyncio.to_thread(self._connector._get_cached_bytes, self._url)
            if data is not None:
                return MemorySource(data)
        head_bytes = (
            _FIRST_REQUEST_BYTES if self._is_read_whole(HEAD_BYTES + 1) else HEAD_BYTES
        )
        is_whole = not (self._part or self._has_range)
        most = self._io.get_max_bytes() if is_whole else None
        await source.open(head_bytes, self._part, most)
        if self._is_read_whole(len(source)):
            self._check_size(len(source))
            await source.fetch([(0, len(source))])
        return source

    def open(self) -> ByteSource:
        if self._spec.scheme != "file":
            # A caller that blocks loads one item at a time, and needs no budget.
            with _closed_on_failure(source := self._remote_source(False, Claim(None))):
                return wait_for(start_fetching(self._open_remote(source)))
        with reading(path := self._connector._allowed_path(self._spec)):
            return FileSource(path, self._part)

    def _load(self, source: ByteSource) -> Any:
        if not self._is_read_whole(len(source)):
            with releasing(source), _closed_on_failure(source):
                return source.by_version(lambda: self._io.load_bytes(source))  # type: ignore[arg-type]
        with closing(source):
            self._check_size(len(source))
            data = bytes(source)
        if isinstance(source, RemoteSource):
            if self._modality == "audio":
                data = with_header(data, source.media_type, self._spec.path or "")
            if self._is_cached:
                self._connector._put_cached_bytes(self._url, data)
        return self._io.load_bytes(data)

    def load(self) -> Any:
        return self._load(self.open())

    def _is_large(self, size: int) -> bool:
        return size > SMALL_FILE_BYTES or not self._is_read_whole(size)

    async def load_async(self, threads: Executor, large_threads: Executor) -> Any:
        """No thread waits for a small download."""
        with Claim(current_context().byte_budget) as claim, ExitStack() as stack:
            if self._spec.scheme == "file":
                assert self._part is not None
                size, load = self._part[1] - self._part[0], self.load
                await claim.take(size if self._is_read_whole(size) else 0)
            else:
                remote = self._remote_source(True, claim)
                stack.enter_context(_closed_on_failure(remote))
                opening = start_fetching(self._open_remote(remote))
                source = await asyncio.wrap_future(opening)
                size, load = len(source), partial(self._load, source)
            return await run_cancellably(
                large_threads if self._is_large(size) else threads, load
            )

    async def load_file_async(self, threads: Executor, large_threads: Executor) -> Any:
        """Even a file's size is asked on a thread, which loads a small one at once."""
        load = partial(self._connector._load_file_url, self._spec, self._io)

        def load_if_small() -> tuple[int, Any]:
            with reading(path := self._connector._allowed_path(self._spec)):
                size = path.stat().st_size
            return size, None if self._is_large(size) else load()

        size, media = await run_cancellably(threads, load_if_small)
        if not self._is_large(size):
            return media
        with Claim(current_context().byte_budget) as claim:
            await claim.take(size if self._is_read_whole(size) else 0)
            return await run_cancellably(large_threads, load)
