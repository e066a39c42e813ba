# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The server that captions: reaching it, and waiting for it or restarting it."""

import asyncio
import time
from http import HTTPStatus
from typing import Any

import aiohttp
import regex as re

from vllm.entrypoints.launchers.private_server import PrivateServer
from vllm.entrypoints.launchers.protocol import NETWORK_ERRORS, REPLICAS_HEADER
from vllm.logger import init_logger
from vllm.utils.url_secrets import without_secrets

from ..job import CaptionError

logger = init_logger(__name__)


_REQUEST_SECONDS = 3600
_PROBE = aiohttp.ClientTimeout(total=60)
_POLL_SECONDS = 0.25
_REMOTE_PATIENCE_SECONDS = 900
# One clip that crashes the engine costs three.
_OUTAGES_IN_A_ROW = 7


class Endpoint:
    """The way to a server: one at a URL, or one of our own that is started on need."""

    def __init__(
        self,
        server: str | PrivateServer,
        api_key: str | None,
        key_option: str = "--api-key",
    ) -> None:
        self._key_option = key_option
        self._own = server if isinstance(server, PrivateServer) else None
        self.url = "http://localhost"
        if isinstance(server, str):
            self.url = server.rstrip("/").removesuffix("/v1")
        self._name = without_secrets(self.url)
        if api_key and re.match("[^/]*//[^/]*@", self.url):
            raise CaptionError(
                "Give the server a user in its URL or an API key, not both"
            )
        self._headers = {"Authorization": f"Bearer {api_key}"} if api_key else {}
        # A connection for each request spreads them over the API processes.
        self.session = self._session(self._headers, force_close=True)
        self.outages = 0
        self.replicas: int | None = None
        self._outages_in_a_row = 0
        self._checked = 0.0
        self._checking = asyncio.Lock()
        self._failure: CaptionError | None = None

    def _session(
        self, headers: dict[str, str], force_close: bool
    ) -> aiohttp.ClientSession:
        options: dict[str, Any] = {"limit": 0, "force_close": force_close}
        return aiohttp.ClientSession(
            connector=(
                aiohttp.UnixConnector(str(self._own.socket), **options)
                if self._own
                else aiohttp.TCPConnector(**options)
            ),
            headers=headers,
            timeout=aiohttp.ClientTimeout(total=_REQUEST_SECONDS, sock_connect=60),
        )

    def kept_connection(self, rank: int | None) -> aiohttp.ClientSession:
        """Requests in a row reach one API process, and with `rank` one engine."""
        to_engine = {} if rank is None else {"X-data-parallel-rank": str(rank)}
        return self._session(self._headers | to_engine, force_close=False)

    async def connect(self) -> list[dict[str, Any]]:
        """Wait until it is ready, and return the cards of its models."""
        if self._own:
            await self._start(self._own)
        try:
            async with self.session.get(f"{self.url}/v1/models", timeout=_PROBE) as got:
                if got.status < HTTPStatus.INTERNAL_SERVER_ERROR:
                    return await self._cards(got)
            logger.warning("Waiting for the server at %s to start.", self._name)
            await self._wait()
            async with self.session.get(f"{self.url}/v1/models", timeout=_PROBE) as got:
                return await self._cards(got)
        except NETWORK_ERRORS as error:
            reason = str(error) or "it does not answer"
            raise CaptionError(f"Cannot reach {self.url}: {reason}") from None

    async def _cards(self, reply: aiohttp.ClientResponse) -> list[dict[str, Any]]:
        if reply.status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            raise CaptionError(f"{self.url} needs the right {self._key_option}")
        try:
            cards = (await reply.json(content_type=None))["data"]
            cards[0]["id"]
        except (ValueError, LookupError, TypeError):
            raise CaptionError(
                f"{reply.url} lists no models (HTTP {reply.status})"
            ) from None
        if (replicas := reply.headers.get(REPLICAS_HEADER, "")).isdecimal():
            self.replicas = int(replicas)
        return cards

    def note_success(self) -> None:
        self._outages_in_a_row = 0

    async def ready(self) -> None:
        """Wait while it is being checked or restarted."""
        async with self._checking:
            if self._failure:
                raise self._failure

    async def recover(self) -> None:
        """After a failed request: if it is down, count an outage and see it back up."""
        asked = time.monotonic()
        async with self._checking:
            if self._failure is None and self._checked < asked:
                try:
                    await self._recover()
                except CaptionError as error:
                    self._failure = error
                self._checked = time.monotonic()
        await self.ready()

    async def _recover(self) -> None:
        if await self._is_healthy():
            return
        self.outages += 1
        self._outages_in_a_row += 1
        if self._outages_in_a_row >= _OUTAGES_IN_A_ROW:
            raise self._gone("keeps stopping")
        if self._own:
            logger.warning("The engine stopped. Restarting it; see %s.", self._own.log)
            await self._start(self._own)
        else:
            logger.warning("The server at %s is down. Waiting for it.", self._name)
            await self._wait()

    async def _is_healthy(self) -> bool:
        try:
            async with self.session.get(f"{self.url}/health", timeout=_PROBE) as reply:
                return reply.status < HTTPStatus.INTERNAL_SERVER_ERROR
        except NETWORK_ERRORS:
            return False

    async def _start(self, own: PrivateServer) -> None:
        try:
            own.start()
        except OSError as error:
            raise CaptionError(f"Cannot start the engine: {error}") from None
        while not await self._is_healthy():
            if not own.is_running():
                raise self._gone("did not start")
            await asyncio.sleep(_POLL_SECONDS)

    async def _wait(self) -> None:
        deadline = time.monotonic() + _REMOTE_PATIENCE_SECONDS
        while not await self._is_healthy():
            if time.monotonic() > deadline:
                raise self._gone(f"has been down for {_REMOTE_PATIENCE_SECONDS} s")
            await asyncio.sleep(_POLL_SECONDS)

    def _gone(self, what: str) -> CaptionError:
        if self._own is None:
            return CaptionError(f"The server at {self.url} {what}")
        log, words = self._own.log, self._own.last_words()
        return CaptionError(f"The engine {what}. From {log}:\n{words}")
