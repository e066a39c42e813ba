# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Caption clips through a server, whatever becomes of either."""

import asyncio
import resource
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any

import aiohttp
from urllib3.exceptions import InvalidHeader
from urllib3.util import Retry

from vllm import envs

from ..buckets import in_bucket
from ..job import CaptionError, Clip, Job, local_file
from ..media import media_of
from ..questions import by_clip
from ..record import Record
from ..requests import (
    ClipError,
    check_range,
    check_upload,
    error_message,
    file_size,
    read_reply,
    request_body,
    request_without_clip,
)
from .budget import ByteBudget
from .endpoint import NETWORK_ERRORS, RETRY_HEADER, Endpoint

_ATTEMPTS = 3
_PAUSE_SECONDS = 1.0
_BUSY_PATIENCE_SECONDS = 900
# The server reads only a part of the file for a piece, or for a large object.
_PIECE_BYTES = 32 << 20
_UNKNOWN_BYTES = 256 << 20
_BUSY = (HTTPStatus.TOO_MANY_REQUESTS, HTTPStatus.SERVICE_UNAVAILABLE)
# No clip would fare better than the one that met these.
_FATAL = (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND)
_MISTAKEN = (HTTPStatus.BAD_REQUEST, HTTPStatus.UNPROCESSABLE_ENTITY)


@dataclass(frozen=True)
class Limits:
    """What may be in flight for each engine."""

    clips: int | None
    bytes: int
    has_questions: bool = False
    has_fp8_cache: bool = False

    def width(self, is_cpu: bool) -> int:
        """Given more, a CPU would finish nothing for many minutes.

        A clip with several questions stays in the engine's caches until its last.
        An FP8 KV cache holds twice as many clips, and a larger batch is faster.
        """
        plain = 128 if self.has_fp8_cache else 64
        return self.clips or (4 if is_cpu else 32 if self.has_questions else plain)


class _Busy(Exception):
    def __init__(self, message: str, retry_after: str) -> None:
        super().__init__(message)
        self.seconds = _PAUSE_SECONDS
        with suppress(InvalidHeader, ValueError, OverflowError):
            asked = Retry().parse_retry_after(retry_after)
            self.seconds = min(max(asked, _PAUSE_SECONDS / 10), _BUSY_PATIENCE_SECONDS)


def _allow_open_files(count: int) -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= hard < count:
        raise CaptionError(f"Lower --max-inflight, or raise `ulimit -n` to {count}")
    if 0 <= soft < count:
        resource.setrlimit(resource.RLIMIT_NOFILE, (count, hard))


class Client:
    def __init__(
        self,
        endpoint: Endpoint,
        job: Job,
        served_name: str,
        limits: Limits,
        engines: int,
        send_paths: bool,
        is_cpu: bool = False,
        has_ranks: bool = False,
    ) -> None:
        """With `has_ranks`, the engines are one server's data-parallel ranks."""
        self._endpoint, self._job = endpoint, job
        self._served_name, self._send_paths = served_name, send_paths
        self.width = limits.width(is_cpu) * engines
        self._slots = asyncio.Semaphore(self.width)
        self._budget = ByteBudget(limits.bytes * engines)
        self._refusals: dict[str | None, asyncio.Future[str | None]] = {}
        ranks = range(engines) if has_ranks and engines > 1 else [None]
        self._loads: dict[int | None, int] = dict.fromkeys(ranks, 0)
        # A socket and a file for each clip.
        _allow_open_files(2 * self.width + 256)

    async def caption_all(
        self, clips: Iterator[Clip], write: Callable[[Record], None]
    ) -> None:
        groups = by_clip(clips)

        async def work() -> None:
            for questions in groups:
                await self.ask_in_turn(questions, write)

        workers = [asyncio.create_task(work()) for _ in range(self.width)]
        try:
            await asyncio.gather(*workers)
        finally:
            for worker in workers:
                worker.cancel()
            await asyncio.gather(*workers, return_exceptions=True)

    async def caption(self, clip: Clip) -> Record:
        """Raises `CaptionError` only for what is not the clip's fault."""
        async with self._slots:
            return await self._caption(clip, self._endpoint.session)

    async def ask_in_turn(
        self, questions: list[Clip], write: Callable[[Record], None]
    ) -> None:
        """Ask about one clip where the first answer has left it in the caches."""
        if len(questions) == 1:
            return write(await self.caption(questions[0]))
        async with self._slots:
            rank = min(self._loads, key=self._loads.__getitem__)
            self._loads[rank] += 1
            try:
                async with self._endpoint.kept_connection(rank) as session:
                    for clip in questions:
                        write(await self._caption(clip, session))
            finally:
                self._loads[rank] -= 1

    async def _caption(self, clip: Clip, session: aiohttp.ClientSession) -> Record:
        try:
            if (
                clip.start is not None
                and media_of(clip.path, self._job.media) == "image"
            ):
                raise ClipError("A photo has no time range")
            outcome = await self._persist(clip, await self._size(clip), session)
        except ClipError as error:
            await self._blame_the_job(clip, error)
            outcome = {"error": str(error)}
        return Record.of(self._job, clip, **outcome)

    async def _blame_the_job(self, clip: Clip, error: ClipError) -> None:
        """End the run if the server says the same when it is given no clip at all."""
        if (name := clip.question) not in self._refusals:
            self._refusals[name] = asyncio.ensure_future(self._ask_without(clip))
        if (refusal := await self._refusals[name]) and refusal in str(error):
            what = f"the question {name}" if name else "every request of this job"
            raise CaptionError(f"The server refuses {what}: {refusal}")

    async def _ask_without(self, clip: Clip) -> str | None:
        body = request_without_clip(self._job, clip, self._served_name)
        with suppress(*NETWORK_ERRORS):
            reply, content = await self._post(body, self._endpoint.session)
            if reply.status in _MISTAKEN:
                return error_message(reply.status, content)
        return None

    async def _size(self, clip: Clip) -> int:
        is_fetched = self._send_paths or local_file(clip.path) is None
        if clip.start is not None and is_fetched:
            return _PIECE_BYTES
        if clip.stored_in is not None:
            shard, _, size = clip.stored_in
            if file := local_file(shard):
                await asyncio.to_thread(file_size, file)
            return size
        if file := local_file(clip.path):
            size = await asyncio.to_thread(file_size, file)
            if not self._send_paths:
                check_upload(size)
            return size
        # Only the server need have the credentials to ask.
        if in_bucket(clip.path):
            return _PIECE_BYTES
        # A signed URL allows GET but not HEAD. Only the headers are read.
        with suppress(*NETWORK_ERRORS, ValueError):
            async with aiohttp.request(
                "GET",
                clip.path,
                headers={"Range": "bytes=0-0"},
                allow_redirects=envs.VLLM_MEDIA_URL_ALLOW_REDIRECTS,
                timeout=aiohttp.ClientTimeout(total=5),
            ) as reply:
                length = reply.headers.get("Content-Length", "")
                return int(reply.headers.get("Content-Range", length).split("/")[-1])
        return _UNKNOWN_BYTES

    async def _persist(
        self, clip: Clip, size: int, session: aiohttp.ClientSession
    ) -> dict[str, Any]:
        """Retry. A clip that saw two crashes goes alone, to see if it causes them."""
        endpoint = self._endpoint
        crashes = faults = 0
        waited = 0.0
        while True:
            is_alone = crashes == _ATTEMPTS - 1
            async with self._budget.hold(self._budget.size if is_alone else size):
                await endpoint.ready()
                outages = endpoint.outages
                try:
                    return await self._ask(clip, session)
                except _Busy as busy:
                    if (waited := waited + busy.seconds) > _BUSY_PATIENCE_SECONDS:
                        raise ClipError(f"The server stayed busy: {busy}") from None
                    await asyncio.sleep(busy.seconds)
                    continue
                except (*NETWORK_ERRORS, OSError) as error:
                    fault = str(error) or "it did not answer in time"
                # A dying server may still pass its health check for a moment.
                await asyncio.sleep(_PAUSE_SECONDS * 2**faults)
                await endpoint.recover()
            if endpoint.outages == outages:
                if (faults := faults + 1) == _ATTEMPTS:
                    raise ClipError(f"The server failed: {fault}")
            elif (crashes := crashes + 1) == _ATTEMPTS:
                raise ClipError("The server stopped each time it was given this clip")

    async def _post(
        self, body: object, session: aiohttp.ClientSession
    ) -> tuple[aiohttp.ClientResponse, bytes]:
        async with session.post(
            f"{self._endpoint.url}/v1/chat/completions",
            data=body,
            headers={"Content-Type": "application/json"},
        ) as reply:
            return reply, await reply.read()

    async def _ask(self, clip: Clip, session: aiohttp.ClientSession) -> dict[str, Any]:
        body = request_body(self._job, clip, self._served_name, self._send_paths)
        reply, content = await self._post(body, session)
        status = reply.status
        if status == HTTPStatus.OK:
            outcome = read_reply(self._job.asking(clip.question), content)
            check_range(clip, content)
            self._endpoint.note_success()
            return outcome
        message = error_message(status, content)
        retry_after = reply.headers.get("Retry-After", "")
        is_late = status == HTTPStatus.REQUEST_TIMEOUT
        if status in _BUSY or (is_late and retry_after):
            raise _Busy(message, retry_after)
        if status in _FATAL:
            raise CaptionError(f"The server refuses the job: {message}")
        may_retry = reply.headers.get(RETRY_HEADER) != "false"
        if (is_late or status >= HTTPStatus.INTERNAL_SERVER_ERROR) and may_retry:
            raise ConnectionError(message)
        raise ClipError(message)
