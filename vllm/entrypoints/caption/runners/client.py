# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Caption clips through a server, whatever becomes of either."""

import asyncio
import resource
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sized
from contextlib import asynccontextmanager, nullcontext, suppress
from functools import partial
from http import HTTPStatus
from typing import Any, TypeVar

import aiohttp
from urllib3.exceptions import InvalidHeader
from urllib3.util import Retry

from vllm.entrypoints.launchers.protocol import NETWORK_ERRORS, RETRY_HEADER

from ..job import CaptionError
from ..job.clip import Clip
from ..job.media import media_of
from ..job.paths import local_file
from ..job.record import Record
from ..job.spec import SUMMARY, CaptionJob
from ..job.views import views_of
from ..requests.chat import (
    ClipError,
    Upload,
    request_body,
    request_without_clip,
    text_request,
)
from ..requests.replies import check_range, error_message, read_reply
from ..requests.views import outcome_of_views
from ..skipping.gate import Post, Reply
from ..skipping.screening import Repeat, Screen, Screening, Skipped
from .clip_files import ClipFiles
from .dispatch import PutOff, Write
from .endpoint import Endpoint
from .in_flight import BytesInFlight, InFlight
from .outages import HostDown, MediaHosts

_Result = TypeVar("_Result")

CHAT = "/v1/chat/completions"
_ATTEMPTS = 3
_PAUSE_SECONDS = 1.0
_BUSY_PATIENCE_SECONDS = 900
# After so long, the clip's host may be what is busy, so the clip gives up its place.
_BUSY_IN_PLACE_SECONDS = 30
_HOST_PATIENCE_SECONDS = 180
_BUSY = (HTTPStatus.TOO_MANY_REQUESTS, HTTPStatus.SERVICE_UNAVAILABLE)
# No clip would fare better than the one that met these.
_FATAL = (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND)
_MISTAKEN = (HTTPStatus.BAD_REQUEST, HTTPStatus.UNPROCESSABLE_ENTITY)


def _pause_for(retry_after: str) -> float:
    with suppress(InvalidHeader, ValueError, OverflowError):
        asked = Retry().parse_retry_after(retry_after)
        return min(max(asked, _PAUSE_SECONDS / 10), _BUSY_PATIENCE_SECONDS)
    return _PAUSE_SECONDS


class _Busy(Exception):
    def __init__(self, message: str, retry_after: str) -> None:
        super().__init__(message)
        self.seconds = _pause_for(retry_after)


class _BadGateway(ConnectionError):
    """What lies behind the server has failed: a replica, or a clip's storage."""


def _allow_open_files(count: int) -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= hard < count:
        raise CaptionError(f"Lower --max-inflight, or raise `ulimit -n` to {count}")
    if 0 <= soft < count:
        resource.setrlimit(resource.RLIMIT_NOFILE, (count, hard))


class Client:
    """Sends a job's requests, and retries them until each clip has a result."""

    def __init__(
        self,
        endpoint: Endpoint,
        job: CaptionJob,
        served_name: str,
        limits: InFlight,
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
        self._hosts, self._files = MediaHosts(), ClipFiles(send_paths, self.width)
        self._screening = Screening(job, job.skips) if job.skips else None
        self._budget = BytesInFlight(limits.bytes * engines)
        self._refusals: dict[str | None, asyncio.Future[str | None]] = {}
        ranks = range(engines) if has_ranks and engines > 1 else [None]
        self._loads: dict[int | None, int] = dict.fromkeys(ranks, 0)
        # For each clip a socket to the server, one to its host, and its file.
        _allow_open_files(3 * self.width + 256)

    async def wait_out(self, down: PutOff, questions: list[Clip], write: Write) -> None:
        """Keep asking about a clip that was put off, while that is worth it."""
        since = time.monotonic()
        while True:
            if isinstance(down, Repeat):
                if self._screening and await self._screening.wait_out(down, write):
                    return
                since = time.monotonic()
            elif (waited := time.monotonic() - since) < down.patience:
                pause = max(down.pause, min(waited, down.patience - waited))
                await asyncio.sleep(pause)
            else:
                break
            if not (again := await self.try_asking(questions, write)):
                return
            down = again
        for clip in questions:
            write(Record.of(self._job, clip, error=str(down)))

    async def try_asking(self, questions: list[Clip], write: Write) -> PutOff | None:
        """Ask about one clip, unless it has to wait. Answered questions leave."""
        if self._screening and questions[0].question != SUMMARY:
            return await self._screening.try_asking(questions, write, self._try_asking)
        return await self._try_asking(questions, write, None)

    async def _try_asking(
        self, questions: list[Clip], write: Write, screen: Screen | None
    ) -> HostDown | None:
        async with (
            self._slots,
            self._connection(len(questions)) as session,
            screen.posting(session, self._endpoint.url)
            if screen
            else nullcontext(partial(self._post, session=session)) as post,
        ):
            try:
                while questions:
                    write(await self._caption(questions[0], post))
                    del questions[0]
            except HostDown as down:
                return down.with_traceback(None)
        return None

    @asynccontextmanager
    async def _connection(self, questions: int) -> AsyncIterator[aiohttp.ClientSession]:
        """Several questions go to where the first has left their clip in the caches."""
        if questions == 1:
            yield self._endpoint.session
            return
        rank = min(self._loads, key=self._loads.__getitem__)
        self._loads[rank] += 1
        try:
            async with self._endpoint.kept_connection(rank) as session:
                yield session
        finally:
            self._loads[rank] -= 1

    async def _caption(self, clip: Clip, post: Post) -> Record:
        versions: dict[str, Any] = {}
        try:
            if (
                clip.start is not None
                and media_of(clip.path, self._job.media) == "image"
            ):
                raise ClipError("A photo has no time range")
            attempt = partial(self._ask, clip, post)
            if clip.question == SUMMARY:
                outcome = await self._persist(attempt, 0, is_remote=False)
                return Record.of(self._job, clip, **outcome)
            with self._hosts.trying(clip):
                size, versions = await self._files.look_at(clip)
                paths = (view.path for view in views_of(clip).values())
                is_remote = None in map(local_file, paths)
                outcome = await self._persist(attempt, size, is_remote)
        except ClipError as error:
            await self._blame_the_job(clip, error)
            outcome = {"error": str(error)}
        return Record.of(self._job, clip, **versions, **outcome)

    async def _blame_the_job(self, clip: Clip, error: ClipError) -> None:
        """End the run if the server says the same when it is given no clip at all."""
        if (name := clip.question) not in self._refusals:
            self._refusals[name] = asyncio.ensure_future(self._ask_without(clip))
        if (refusal := await self._refusals[name]) and refusal == str(error):
            what = f"the question {name}" if name else "every request of this job"
            raise CaptionError(f"The server refuses {what}: {refusal}")

    async def _ask_without(self, clip: Clip) -> str | None:
        body = request_without_clip(self._job, clip, self._served_name)
        with suppress(*NETWORK_ERRORS):
            reply, content = await self._post(body, self._endpoint.session)
            if reply.status in _MISTAKEN:
                return error_message(reply.status, content)
        return None

    async def _persist(
        self, attempt: Callable[[], Awaitable[_Result]], size: int, is_remote: bool
    ) -> _Result:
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
                    result = await attempt()
                    endpoint.note_success()
                    return result
                except _Busy as busy:
                    if (waited := waited + busy.seconds) > _BUSY_PATIENCE_SECONDS:
                        raise ClipError(f"The server stayed busy: {busy}") from None
                    if is_remote and waited > _BUSY_IN_PLACE_SECONDS:
                        patience = _BUSY_PATIENCE_SECONDS
                        raise HostDown(str(busy), busy.seconds, patience) from None
                    await asyncio.sleep(busy.seconds)
                    continue
                except (*NETWORK_ERRORS, OSError) as error:
                    fault = str(error) or "it did not answer in time"
                    is_gateways = isinstance(error, _BadGateway)
                # A dying server may still pass its health check for a moment.
                await asyncio.sleep(_PAUSE_SECONDS * 2**faults)
                await endpoint.recover()
            if endpoint.outages == outages:
                # From a server that is up, that is the answer for a storage's outage.
                if is_remote and is_gateways:
                    raise HostDown(fault, _PAUSE_SECONDS, _HOST_PATIENCE_SECONDS)
                if (faults := faults + 1) == _ATTEMPTS:
                    raise ClipError(f"The server failed: {fault}")
            elif (crashes := crashes + 1) == _ATTEMPTS:
                raise ClipError("The server stopped each time it was given this clip")

    async def _post(
        self,
        body: Sized,
        session: aiohttp.ClientSession,
        route: str = CHAT,
        kind: str = "application/json",
    ) -> tuple[Reply, bytes]:
        async with session.post(
            f"{self._endpoint.url}{route}",
            data=body,
            headers={"Content-Type": kind, "Content-Length": str(len(body))},
        ) as reply:
            return Reply(reply.status, reply.headers), await reply.read()

    async def _ask(self, clip: Clip, post: Post) -> dict[str, Any]:
        job = self._job.asking(clip.question)
        if clip.question == SUMMARY:
            text = text_request(job, clip, self._served_name)
            return read_reply(job, await self._answer(text, post))
        body = request_body(self._job, clip, self._served_name, self._send_paths)
        try:
            content = await self._answer(body, post)
        except Skipped as skipped:
            return skipped.outcome
        outcome = read_reply(job, content)
        if clip.views:
            return outcome | outcome_of_views(self._job, clip, content)
        check_range(clip, content)
        return outcome

    async def _answer(self, body: bytes | Upload, post: Post) -> bytes:
        """The reply to a request that succeeds. Else it raises what is to be done."""
        reply, content = await post(body)
        if (status := reply.status) == HTTPStatus.OK:
            return content
        message = error_message(status, content)
        retry_after = reply.headers.get("Retry-After", "")
        is_late = status == HTTPStatus.REQUEST_TIMEOUT
        if status in _BUSY or (is_late and retry_after):
            raise _Busy(message, retry_after)
        if status == HTTPStatus.UNPROCESSABLE_ENTITY and retry_after:
            raise HostDown(message, _pause_for(retry_after), _HOST_PATIENCE_SECONDS)
        if status in _FATAL:
            raise CaptionError(f"The server refuses the job: {message}")
        may_retry = reply.headers.get(RETRY_HEADER) != "false"
        if (is_late or status >= HTTPStatus.INTERNAL_SERVER_ERROR) and may_retry:
            is_gateways = status == HTTPStatus.BAD_GATEWAY
            raise (_BadGateway if is_gateways else ConnectionError)(message)
        raise ClipError(message)
