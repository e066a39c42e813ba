# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A file on another machine, as a source of byte ranges.

What is fetched goes to a spool, so memory does not grow with the sample, and nothing is
fetched twice. Every reply must name the version that the first did. Mirrors name one
content differently, so after a mismatch the file is fetched in one request, and used if
it agrees with every byte that came before.
"""

import asyncio
import math
import os
import threading
import time
import weakref
from collections.abc import (
    AsyncIterator,
    Awaitable,
    Callable,
    Coroutine,
    Iterable,
    Sequence,
)
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Protocol, TypeVar

import requests

from vllm import envs
from vllm.connections import (
    HTTPResponseSizeExceededError,
    MediaDownloadSizeExceededError,
    MediaFetchDeadlineExceededError,
    MediaRequestDownloadBudget,
    _is_retryable,
    logger,
    retry_after,
)
from vllm.utils.mem_constants import KiB_bytes, MiB_bytes
from vllm.utils.url_secrets import without_secrets

from ..loading.stages import stage
from ..loading.waits import stop_if_cancelled
from .byte_source import (
    HEAD_BYTES,
    SMALL_FILE_BYTES,
    ByteSource,
    Range,
    SourceChangedError,
    SourceError,
)
from .ranges import merged, missing, pieces
from .spool import Spool

_Result = TypeVar("_Result")

_REQUESTS_AT_ONCE = 16
_REQUEST_BYTES = 8 * MiB_bytes
# For so long a file that came whole stays after its release, for its soundtrack.
_KEPT_SECONDS = 20
SLOWEST_BYTES_PER_SECOND = 512 * KiB_bytes
"""Each so many bytes that arrive move the deadline of a transfer by a second."""


@dataclass(frozen=True)
class Reply:
    chunks: AsyncIterator[bytes]
    start: int | None
    """Where the chunks begin. None if they are the whole file, whatever was asked."""
    size: int | None
    """Of the whole file."""
    validator: str | None
    """It changes when the file does."""
    is_strong: bool = True
    """Whether it does so even at two changes within a second."""
    media_type: str | None = None
    target: str | None = None
    """Where redirects led. A validator holds for one address only."""


class RangeUnusable(Exception):
    """The file must be asked for as a whole."""


class _VersionGivenUp(SourceChangedError):
    """What caches hold under the source's former version may not fit its bytes."""


class Remote(Protocol):
    may_be_mirrored: bool
    """Whether two validators may stand for one content."""

    @property
    def url(self) -> str: ...

    def get(self, wanted: Range | None) -> AbstractAsyncContextManager[Reply]: ...


@dataclass(frozen=True)
class FetchLimits:
    timeout: float | None = None
    """The longest silence. Twice as much is the deadline, before any bytes move it."""
    request_budget: MediaRequestDownloadBudget | None = None
    admit: Callable[[Reply], Awaitable[None]] | None = None
    """Awaited with the first reply, before its body is read. The deadline pauses."""


@cache
def _loop_of(pid: int) -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    loop.set_default_executor(ThreadPoolExecutor(4 * _REQUESTS_AT_ONCE, "media-fetch"))
    threading.Thread(target=loop.run_forever, name="media-fetch", daemon=True).start()
    return loop


_starting = threading.Lock()


def start_fetching(work: Coroutine[Any, Any, _Result]) -> Future[_Result]:
    """Transfers have a loop of their own, so any thread or loop can wait for them."""
    with _starting:
        return asyncio.run_coroutine_threadsafe(work, _loop_of(os.getpid()))


@stage("fetch")
def wait_for(future: Future[_Result]) -> _Result:
    try:
        while not wait([future], 0.1).done:
            stop_if_cancelled()
        return future.result()
    finally:
        future.cancel()


@dataclass
class _Transfer:
    """One range on its way. It outlives the requests that fail."""

    wanted: Range | None
    spool: Spool
    counted: int = 0
    """The bytes before this place have been charged, and are not charged again."""


class RemoteSource(ByteSource):
    media_type: str | None = None

    def __init__(
        self,
        remote: Remote,
        limits: FetchLimits,
        explain: Callable[[Exception], Exception] = lambda error: error,
    ) -> None:
        """Call `open` next. `explain` gives the error to raise for a failed fetch."""
        self._remote, self._limits, self._explain = remote, limits, explain
        self._first: Reply | None = None
        self._spool = Spool(SMALL_FILE_BYTES)
        self._fetch_lock = threading.Lock()
        self._seconds_left = 2 * limits.timeout if limits.timeout else math.inf
        self._deadline = math.inf
        self._part: Range | None = None
        self._max_size: int | None = None
        self._may_fetch_whole = remote.may_be_mirrored
        self._digests: dict[Range, str] = {}
        """Of the ranges that have left the spool."""
        self._is_released = self._may_restart = False
        self._credit = 0
        """Bytes that the request has been charged for, and that are fetched again."""
        self.fetched_bytes = 0

    async def open(
        self, head_bytes: int, part: Range | None = None, max_size: int | None = None
    ) -> None:
        """Fetch the first bytes, or all of a file that cannot be had in parts."""
        self._part, self._max_size = part, max_size
        start, stop = part or (0, head_bytes)
        head = start, max(start + 1, min(stop, start + head_bytes))
        try:
            is_steady = await self._fetch_ranges([head])
            assert (first := self._first) is not None
            self.size = self._total_size = self._file_size(self._spool)
            self.media_type = first.media_type
            if is_steady and first.validator and first.is_strong:
                # Many servers make a tag of the size and date, which `cp -p` keeps.
                end = min(head[1], start + HEAD_BYTES, self.size)
                marks = first.validator, self.size, self._spool.digest((start, end))
                self.version = repr((self._remote.url, first.target, *marks))
            self._narrow(part)
        except BaseException:
            self.close()
            raise

    def _file_size(self, spool: Spool) -> int:
        assert self._first is not None
        size = self._first.size
        return sum(stop for _, stop in spool.present) if size is None else size

    async def fetch(self, ranges: Iterable[Range]) -> None:
        """As `prefetch` does, on the loop of `start_fetching`."""
        lacking = pieces(self._lacking(ranges), _REQUEST_BYTES)
        if lacking and not await self._fetch_ranges(lacking):
            version, self.version = self.version, None
            if version is not None and self._may_restart:
                raise _VersionGivenUp

    async def _fetch_ranges(self, ranges: list[Range]) -> bool:
        """False if it took a request for the whole, which may be of another version."""
        if self._first is None or self._first.start is not None:
            try:
                await self._fetch_all(ranges, self._spool)
                return True
            except SourceChangedError:
                if not self._may_fetch_whole:
                    raise
        await self._fetch_whole()
        return False

    async def _fetch_whole(self) -> None:
        """Fetch the file, or its part, in one request. It must bear out what came."""
        assert (first := self._first) is not None
        total = self._total_size if first.size is None else first.size
        size = self._part[1] - self._part[0] if self._part else total
        limit = envs.VLLM_MAX_MEDIA_DOWNLOAD_SIZE_MB
        if 0 < limit * MiB_bytes < size:
            raise SourceError(
                "The media file changed while it was being read, or its server names "
                "one version in several ways. It cannot be fetched in one piece, as it "
                f"is larger than VLLM_MAX_MEDIA_DOWNLOAD_SIZE_MB={limit}."
            )
        await asyncio.to_thread(self._forget)
        self._first, self._limits = None, replace(self._limits, admit=None)
        self._credit, self.fetched_bytes = self._credit + self.fetched_bytes, 0
        spool = Spool(SMALL_FILE_BYTES)

        def agrees() -> bool:
            return self._file_size(spool) == total and all(
                spool.digest(span) == digest for span, digest in self._digests.items()
            )

        try:
            await self._fetch_all([self._part], spool)
            if not await asyncio.to_thread(agrees):
                raise SourceChangedError
        except BaseException:
            spool.close()
            self._first, self._may_fetch_whole = first, False
            raise
        self._spool = spool

    def by_version(self, read: Callable[[], _Result]) -> _Result:
        self._may_restart = True
        try:
            while True:
                with suppress(_VersionGivenUp):
                    return read()
        finally:
            self._may_restart = False

    def _lacking(self, ranges: Iterable[Range]) -> list[Range]:
        at, size = self.offset, self.size
        wanted = ((at + start, at + min(stop, size)) for start, stop in ranges)
        return missing(merged(wanted, gap=HEAD_BYTES), self._spool.present)

    def prefetch(self, ranges: Iterable[Range]) -> None:
        with self._fetch_lock:
            if self._lacking(ranges := list(ranges)):
                wait_for(start_fetching(self.fetch(ranges)))

    def _read(self, start: int, stop: int) -> bytes:
        self._is_released = False
        while (data := self._spool.read(start, stop)) is None:
            at = start - self.offset
            self.prefetch([(at, at + max(stop - start, HEAD_BYTES))])
        return data

    def _forget(self) -> None:
        self._digests |= self._spool.clear(self._remote.may_be_mirrored)

    def release(self) -> None:
        """A file that cannot be had in parts is kept for a little while."""
        if self._first is None or self._first.start is not None:
            self._forget()
        elif self._spool.present and not self._is_released:
            self._is_released = True
            start_fetching(self._forget_soon(weakref.ref(self)))

    @staticmethod
    async def _forget_soon(reference: "weakref.ref[RemoteSource]") -> None:
        """A failed request's traceback holds its sources until a garbage collection."""
        await asyncio.sleep(_KEPT_SECONDS)
        if (source := reference()) is not None and source._is_released:
            await asyncio.to_thread(source._forget)

    def close(self) -> None:
        self._spool.close()

    def _check_room(self, more: int) -> None:
        limit = envs.VLLM_MAX_MEDIA_DOWNLOAD_SIZE_MB * MiB_bytes
        if 0 < limit < self.fetched_bytes + more:
            raise MediaDownloadSizeExceededError(limit)

    def _check_size(self, size: int) -> None:
        if self._max_size is not None and size > self._max_size:
            raise HTTPResponseSizeExceededError(self._max_size, size)

    def _charge(self, size: int) -> None:
        self._check_size(self.fetched_bytes + size)
        self._check_room(size)
        paid = min(size, self._credit)
        self._credit -= paid
        if self._limits.request_budget is not None:
            self._limits.request_budget.charge(size - paid)
        self.fetched_bytes += size
        self._deadline += size / SLOWEST_BYTES_PER_SECOND

    async def _fetch_all(self, ranges: Sequence[Range | None], spool: Spool) -> None:
        """The deadline runs only in here, and not while others decode."""
        waiting = iter(ranges)

        async def work() -> None:
            for wanted in waiting:
                await self._fetch_one(_Transfer(wanted, spool))

        self._deadline = time.monotonic() + self._seconds_left
        try:
            if self._first is not None:
                self._check_room(sum(r[1] - r[0] for r in ranges if r))
            async with asyncio.TaskGroup() as group:
                for _ in range(min(len(ranges), _REQUESTS_AT_ONCE)):
                    group.create_task(work())
        except Exception as failure:
            error = getattr(failure, "exceptions", [failure])[0]
        else:
            return
        finally:
            self._seconds_left = self._deadline - time.monotonic()
        if (explained := self._explain(error)) is error:
            raise error
        raise explained from error

    async def _fetch_one(self, transfer: _Transfer) -> None:
        """Only failures in a row count, so a transfer that is often cut still ends."""
        failures, (start, _) = 0, transfer.wanted or (0, 0)
        while True:
            wanted = transfer.wanted
            try:
                stop = await self._request(transfer)
                done = (0 if transfer.wanted is None else start, stop)
                transfer.spool.mark_present(done)
                return
            except RangeUnusable:
                if self._first is not None or wanted is None:
                    raise SourceChangedError from None
                transfer.wanted = None
            except Exception as error:
                left = self._deadline - time.monotonic()
                has_moved = transfer.wanted not in (wanted, None)
                failures = 1 if has_moved else failures + 1
                pause = retry_after(error) or (0 if has_moved else 4**failures / 8)
                tries = envs.VLLM_MEDIA_FETCH_MAX_RETRIES
                if not _is_retryable(error) or failures >= tries or pause > left:
                    if isinstance(error, TimeoutError | requests.Timeout):
                        message = "Media fetch exceeded its time limit"
                        raise MediaFetchDeadlineExceededError(message) from error
                    raise
                what = without_secrets(f"{self._remote.url} ({type(error).__name__})")
                logger.warning("Fetching %s again in %g s.", what, pause)
                await asyncio.sleep(pause)

    def _next_timeout(self) -> float | None:
        if not self._limits.timeout:
            return None
        return min(self._deadline, time.monotonic() + self._limits.timeout)

    def _accept(self, reply: Reply, transfer: _Transfer) -> None:
        first = self._first
        if first is not None and first.start is None:
            # The whole file comes again, and replaces all that came before.
            self._first = reply
            transfer.spool.clear()
        elif first is not None:
            if reply.size not in (first.size, None):
                self._may_fetch_whole = False
                raise SourceChangedError
            if (reply.validator, reply.target) != (first.validator, first.target):
                raise SourceChangedError
        else:
            if reply.start is not None:
                assert transfer.wanted is not None
                # Nothing would show that a second range is of the same file.
                is_all = not reply.start and (reply.size or 0) <= transfer.wanted[1]
                if reply.size is None or not (reply.validator or is_all):
                    raise RangeUnusable
                if not reply.validator:
                    reply = replace(reply, start=None)
            self._first = reply
            self._check_size(reply.size or 0)
            if reply.start is None:
                self._check_room(reply.size or 0)
        assert self._first is not None
        if self._first.start is None:
            transfer.wanted = None

    async def _request(self, transfer: _Transfer) -> int:
        """Returns the place that it reached."""
        async with (
            asyncio.timeout_at(self._next_timeout()) as timer,
            self._remote.get(transfer.wanted) as reply,
        ):
            is_first = self._first is None
            self._accept(reply, transfer)
            assert self._first is not None
            if is_first and self._limits.admit is not None:
                timer.reschedule(None)
                began = time.monotonic()
                await self._limits.admit(self._first)
                self._deadline += time.monotonic() - began
            size = math.inf if self._first.size is None else self._first.size
            start, stop = transfer.wanted or (0, size)
            at, stop = reply.start or 0, min(stop, size)
            if at > start:
                raise SourceError("The media server sent the wrong range.")
            timer.reschedule(self._next_timeout())
            async for chunk in reply.chunks:
                self._charge(max(0, at + len(chunk) - max(at, transfer.counted)))
                transfer.spool.write(at, chunk, self._first.size)
                at += len(chunk)
                transfer.counted = max(transfer.counted, at)
                if transfer.wanted is not None and start < at < stop:
                    transfer.wanted = (at, int(stop))
                if at > stop or (at == stop and stop < size and reply.start is None):
                    break
                timer.reschedule(self._next_timeout())
            if at < stop < math.inf:
                raise ConnectionError("The reply ended early.")
        return at
