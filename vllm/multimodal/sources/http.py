# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Ask an HTTP server for a range of a file (RFC 9110, 14).

vLLM downloads with aiohttp in a server and with requests in a plain program. They
trust other certificates and raise other errors, so both are kept.
"""

import asyncio
import os
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from functools import cache

import aiohttp
import regex as re
import requests
import urllib3

from vllm import envs
from vllm.connections import HTTPConnection
from vllm.utils.mem_constants import MiB_bytes

from .byte_source import Range, SourceError
from .remote import RangeUnusable, Reply

_CONTENT_RANGE = re.compile(r"(?ai)bytes (\d{1,19})-\d+/(\d{1,19})")
_PARTIAL, _UNSATISFIABLE = 206, 416
# The fields that sign a URL of S3, CloudFront, Google Cloud Storage or Azure.
_SIGNING = re.compile(
    r"(?i)(?<=[?&])(?:x-(?:amz|goog)-[\w-]+|signature|expires|policy|key-pair-id"
    r"|sig|s[te]|sk[te])=[^&]*"
)
_SIGNATURE = re.compile(r"(?i)[?&](?:(?:x-\w+-)?signature|sig)=")


def _headers(wanted: Range | None) -> dict[str, str]:
    if wanted is None:
        return {}
    # A range of a compressed reply would be of no use.
    return {
        "Range": f"bytes={wanted[0]}-{wanted[1] - 1}",
        "Accept-Encoding": "identity",
    }


def _check_status(status: int) -> None:
    if status == _UNSATISFIABLE:
        raise RangeUnusable
    if 300 <= status < 400:
        raise SourceError(
            f"Failed to fetch media from URL: HTTP {status}, a redirect that was not "
            "followed. See VLLM_MEDIA_URL_ALLOW_REDIRECTS."
        )


def _unsigned(url: str) -> str:
    """What a URL names. A redirect may sign it anew each time."""
    return _SIGNING.sub("", url) if _SIGNATURE.search(url) else url


def _reply(
    url: str, status: int, headers: Mapping[str, str], chunks: AsyncIterator[bytes]
) -> Reply:
    is_plain = headers.get("Content-Encoding", "identity").lower() == "identity"
    start, length = None, headers.get("Content-Length", "")
    size = int(length) if is_plain and length.isdecimal() else None
    if status == _PARTIAL:
        found = _CONTENT_RANGE.fullmatch(headers.get("Content-Range", ""))
        if not (found and is_plain):
            raise RangeUnusable
        start, size = int(found[1]), int(found[2])
    tag, date = headers.get("ETag", "W/"), headers.get("Last-Modified")
    is_strong = not tag.startswith("W/")
    validator = tag if is_strong else date and f"{tag} {date}"
    media_type = headers.get("Content-Type")
    return Reply(chunks, start, size, validator, is_strong, media_type, _unsigned(url))


class _HttpRemote(ABC):
    """Later ranges come from where the first was redirected, even if that has moved."""

    may_be_mirrored = True

    def __init__(self, url: str, keeps_target: bool = True) -> None:
        self.url = url
        self._target: str | None = None
        self._awaits_target = keeps_target

    @abstractmethod
    def _get(
        self, url: str, wanted: Range | None
    ) -> AbstractAsyncContextManager[tuple[Reply, str | None]]:
        """The reply, and the URL that gave it if that was reached by a redirect."""

    @asynccontextmanager
    async def get(self, wanted: Range | None) -> AsyncIterator[Reply]:
        async with AsyncExitStack() as stack:
            enter, reply = stack.enter_async_context, None
            if wanted and self._target:
                try:
                    reply, _ = await enter(self._get(self._target, wanted))
                except (aiohttp.ClientError, requests.RequestException):
                    self._target = None  # Its signature may have expired.
            if reply is None:
                reply, target = await enter(self._get(self.url, wanted))
                if self._awaits_target:
                    self._target, self._awaits_target = target, False
            yield reply


@cache
def _connection_of(pid: int) -> HTTPConnection:
    """An aiohttp session belongs to one loop, and this one to that of the transfers."""
    return HTTPConnection()


class AiohttpRemote(_HttpRemote):
    @asynccontextmanager
    async def _get(
        self, url: str, wanted: Range | None
    ) -> AsyncIterator[tuple[Reply, str | None]]:
        async with await _connection_of(os.getpid()).get_async_response(
            url,
            extra_headers=_headers(wanted),
            allow_redirects=envs.VLLM_MEDIA_URL_ALLOW_REDIRECTS,
        ) as response:
            _check_status(response.status)
            response.raise_for_status()
            url, chunks = str(response.url), response.content.iter_any()
            reply = _reply(url, response.status, response.headers, chunks)
            yield reply, url if response.history else None


def _pieces(response: requests.Response) -> Iterator[bytes]:
    """Few, as each costs a change of thread, yet often enough to keep a deadline."""
    pending, due = bytearray(), time.monotonic() + 0.05
    try:
        while piece := response.raw.read1(MiB_bytes, decode_content=True):
            pending += piece
            if len(pending) >= MiB_bytes or time.monotonic() > due:
                yield bytes(pending)
                pending, due = bytearray(), time.monotonic() + 0.05
    except urllib3.exceptions.HTTPError as error:
        yield bytes(pending)
        raise requests.exceptions.ChunkedEncodingError(error) from error
    yield bytes(pending)


class RequestsRemote(_HttpRemote):
    def __init__(
        self, url: str, connection: HTTPConnection, timeout: float | None
    ) -> None:
        # A connection of another class may send its credentials to any URL it is given.
        super().__init__(url, keeps_target=type(connection) is HTTPConnection)
        self._connection, self._timeout = connection, timeout

    @asynccontextmanager
    async def _get(
        self, url: str, wanted: Range | None
    ) -> AsyncIterator[tuple[Reply, str | None]]:
        response = await asyncio.to_thread(
            self._connection.get_response,
            url,
            stream=True,
            timeout=self._timeout,
            extra_headers=_headers(wanted),
            allow_redirects=envs.VLLM_MEDIA_URL_ALLOW_REDIRECTS,
        )

        async def chunks() -> AsyncIterator[bytes]:
            pieces = _pieces(response)
            while (piece := await asyncio.to_thread(next, pieces, None)) is not None:
                yield piece

        try:
            _check_status(response.status_code)
            response.raise_for_status()
            url = response.url
            reply = _reply(url, response.status_code, response.headers, chunks())
            yield reply, url if response.history else None
        finally:
            # It waits for a read that is under way.
            asyncio.get_running_loop().run_in_executor(None, response.close)
