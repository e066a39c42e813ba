# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A file on another machine, as a source of byte ranges.

What is fetched goes to a spool, which is a sparse temporary file unless the whole is
small. So memory does not grow with the sample, and nothing is fetched twice.
"""

import asyncio
import math
import os
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, replace
from functools import cache
from tempfile import SpooledTemporaryFile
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

_Result = TypeVar("_Result")

_REQUESTS_AT_ONCE = 16
_REQUEST_BYTES = 8 * MiB_bytes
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


class RangeUnusable(Exception):
    """The file must be asked for as a whole."""


class Remote(Protocol):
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
        self._spool: SpooledTemporaryFile[bytes] | None = None
        self._present: list[Range] = []
        self._spool_lock, self._fetch_lock = threading.Lock(), threading.Lock()
        self._seconds_left = 2 * limits.timeout if limits.timeout else math.inf
        self._deadline = math.inf
        self._max_size: int | None = None
        self.fetched_bytes = 0

    async def open(
        self, head_bytes: int, part: Range | None = None, max_size: int | None = None
    ) -> None:
        """Fetch the first bytes, or all of a file that cannot be had in parts."""
        self._max_size = max_size
        start, stop = part or (0, head_bytes)
        await self._fetch_all([(start, max(start + 1, min(stop, start + head_bytes)))])
        assert self._first is not None
        size, validator = self._first.size, self._first.validator
        self.size = sum(stop for _, stop in self._present) if size is None else size
        if validator and self._first.is_strong:
            self.version = f"{self._remote.url!r} {validator!r} {self.size}"
        self.media_type = self._first.media_type
        self._narrow(part)

    async def fetch(self, ranges: Iterable[Range]) -> None:
        """As `prefetch` does, on the loop of `start_fetching`."""
        await self._fetch_all(pieces(self._lacking(ranges), _REQUEST_BYTES))

    def _lacking(self, ranges: Iterable[Range]) -> list[Range]:
        at, size = self.offset, self.size
        wanted = ((at + start, at + min(stop, size)) for start, stop in ranges)
        return missing(merged(wanted, gap=HEAD_BYTES), self._present)

    def prefetch(self, ranges: Iterable[Range]) -> None:
        with self._fetch_lock:
            if self._lacking(ranges := list(ranges)):
                wait_for(start_fetching(self.fetch(ranges)))

    def _read(self, start: int, stop: int) -> bytes:
        if missing([(start, stop)], self._present):
            at = start - self.offset
            self.prefetch([(at, at + max(stop - start, HEAD_BYTES))])
        with self._spool_lock:
            assert self._spool is not None
            self._spool.seek(start)
            return self._spool.read(stop - start)

    def release(self) -> None:
        """A file that cannot be had in parts is kept."""
        with self._spool_lock:
            if self._spool and self._first and self._first.start is not None:
                self._spool.close()
                self._spool, self._present = None, []

    def _write(self, at: int, chunk: bytes) -> None:
        assert self._first is not None
        with self._spool_lock:
            if self._spool is None:
                self._spool = SpooledTemporaryFile(SMALL_FILE_BYTES)  # noqa: SIM115
                if (self._first.size or 0) > SMALL_FILE_BYTES:
                    self._spool.rollover()
            self._spool.seek(at)
            self._spool.write(chunk)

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
        if self._limits.request_budget is not None:
            self._limits.request_budget.charge(size)
        self.fetched_bytes += size
        self._deadline += size / SLOWEST_BYTES_PER_SECOND

    async def _fetch_all(self, ranges: list[Range]) -> None:
        """The deadline runs only in here, and not while others decode."""
        waiting = iter(ranges)

        async def work() -> None:
            for wanted in waiting:
                await self._fetch_one(_Transfer(wanted))

        self._deadline = time.monotonic() + self._seconds_left
        try:
            if self._first is not None:
                self._check_room(sum(stop - start for start, stop in ranges))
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
                self._present = merged([*self._present, done])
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
            self._first, self._spool = reply, None
        elif first is not None:
            is_same = reply.size in (first.size, None)
            if not is_same or reply.validator != first.validator:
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
                self._write(at, chunk)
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
