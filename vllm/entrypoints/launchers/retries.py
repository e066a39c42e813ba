# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Send a request that one replica has failed to the others.

nginx hands it over, as its own retries would not do. They count a replica that
refuses the connection like one that crashes, so a limit that stops a request from
crashing every replica also fails requests when two are down. And they take a healthy
replica out of service for one request's error.
"""

import asyncio
import io
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from http import HTTPStatus
from pathlib import Path

import aiohttp
from aiohttp import web
from yarl import URL

from .nginx import TRIED_HEADER
from .protocol import NETWORK_ERRORS, RETRY_HEADER

_MOST_FAILURES = 3
_PROBE = aiohttp.ClientTimeout(total=30)
# A dying server may still pass its health check for a moment.
_SETTLE_SECONDS = 1.0
_OWN_HEADERS = ("connection", "keep-alive", "transfer-encoding", "upgrade", "expect")


@dataclass(eq=False)
class _Target:
    socket: Path
    session: aiohttp.ClientSession
    load: int = 0
    last_try: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def is_healthy(self) -> bool:
        with suppress(*NETWORK_ERRORS):
            async with self.session.get("/health", timeout=_PROBE) as reply:
                return reply.status == HTTPStatus.OK
        return False

    @asynccontextmanager
    async def turn(self, is_last: bool) -> AsyncIterator[None]:
        """Last tries take turns, so one that crashes a replica fails no other."""
        self.load += 1
        try:
            async with self.last_try if is_last else nullcontext():
                yield
        finally:
            self.load -= 1


def _passed_on(headers: Mapping[str, str]) -> list[tuple[str, str]]:
    dropped = (*_OWN_HEADERS, TRIED_HEADER.lower())
    return [item for item in headers.items() if item[0].lower() not in dropped]


def _bad_gateway(message: str) -> web.Response:
    status = HTTPStatus.BAD_GATEWAY
    error = {"message": message, "type": status.phrase, "param": None, "code": status}
    return web.json_response({"error": error}, status=status)


async def _send(request: web.BaseRequest, target: _Target) -> web.StreamResponse | None:
    """Relay the reply, or return it unsent if another replica might do better.

    None means that the connection broke before the reply began.
    """
    body = await request.read()
    response = web.StreamResponse()
    try:
        async with target.session.request(
            request.method,
            URL(request.raw_path, encoded=True),
            headers=_passed_on(request.headers),
            data=io.BytesIO(body) if body else None,
            allow_redirects=False,
        ) as reply:
            status, headers = reply.status, _passed_on(reply.headers)
            if status in (500, 503):
                content = await reply.read()
                return web.Response(status=status, headers=headers, body=content)
            response = web.StreamResponse(status=status, headers=headers)
            await response.prepare(request)
            async for chunk in reply.content.iter_any():
                await response.write(chunk)
    except (*NETWORK_ERRORS, OSError):
        if not response.prepared:
            return None
        # Half a reply must not look like a whole one.
        if request.transport:
            request.transport.close()
    return response


class _Retrier:
    def __init__(self, targets: Sequence[_Target]) -> None:
        self._targets = targets
        # One replica is spared, unless that would leave no second try.
        self._most_failures = min(_MOST_FAILURES, max(2, len(targets) - 1))

    def _first_try(self, request: web.BaseRequest) -> tuple[list[_Target], int]:
        """The replica that nginx gave it to, if any, and whether that one failed."""
        # Each part is a list, which ends with the last replica that nginx tried.
        statuses, sent, got, addresses = request.headers[TRIED_HEADER].split("|", 3)
        if sent.split()[-1] == "0":
            return [], 0
        tried = [t for t in self._targets if addresses.endswith(f"unix:{t.socket}")]
        # A 502 of the replica's own, and not of nginx's, is about a clip's storage.
        is_storages = statuses.endswith("502") and got.split()[-1] != "0"
        return tried, int(not (is_storages or statuses.endswith("503")))

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        tried, failures = self._first_try(request)
        left, answer = list(self._targets), None
        while left:
            target = min(left, key=lambda target: (target in tried, target.load))
            left.remove(target)
            is_last = failures == self._most_failures - 1
            async with target.turn(is_last):
                if not await target.is_healthy():
                    continue
                answer = await _send(request, target)
                if answer is not None and answer.prepared:
                    return answer
                tried.append(target)
                if answer is not None and answer.status == 503:
                    if len(tried) >= self._most_failures:
                        return answer
                    continue
                failures += 1
                if is_last:
                    await asyncio.sleep(_SETTLE_SECONDS)
                    return await self._give_up(target, answer)
        if answer is None:
            return _bad_gateway("No replica is serving.")
        return answer

    async def _give_up(
        self, last: _Target, answer: web.StreamResponse | None
    ) -> web.StreamResponse:
        if answer is None or not await last.is_healthy():
            health = await asyncio.gather(*(t.is_healthy() for t in self._targets))
            # When all are down, the cause may well be another than this request.
            if not any(health):
                return _bad_gateway("No replica is serving.")
            answer = _bad_gateway(
                f"{self._most_failures} replicas failed while they had this request, "
                "and the last one stopped. It may be the cause, so no other gets it."
            )
        answer.headers[RETRY_HEADER] = "false"
        return answer


def retries_app(replicas: Sequence[Path]) -> web.Application:
    """Takes the failed requests from nginx. `replicas` are sockets."""

    def session(replica: Path) -> aiohttp.ClientSession:
        return aiohttp.ClientSession(
            "http://localhost",
            connector=aiohttp.UnixConnector(str(replica), limit=0, force_close=True),
            timeout=aiohttp.ClientTimeout(),
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type"),
            auto_decompress=False,
        )

    targets = [_Target(replica, session(replica)) for replica in replicas]

    async def close(_: web.Application) -> None:
        await asyncio.gather(*(target.session.close() for target in targets))

    # nginx has checked the size of the body.
    app = web.Application(client_max_size=0)
    app.router.add_route("*", "/{path:.*}", _Retrier(targets).handle)
    app.on_cleanup.append(close)
    return app
