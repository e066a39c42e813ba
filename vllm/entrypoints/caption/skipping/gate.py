# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Send requests that the server holds, once it has decoded them, until told to go on.

The server's side is vllm/entrypoints/openai/chat_completion/gated.py.
"""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from http import HTTPStatus
from typing import Any, NamedTuple

import aiohttp
from multidict import CIMultiDict

from ..job import CaptionError
from ..requests.chat import Upload

MayGo = Callable[[list[dict[str, Any]]], Awaitable[bool]]
"""Is given a request's `video_info`, and says whether the model is to see it."""

_MESSAGE_BYTES = 1 << 20
_PASSING = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)


class Reply(NamedTuple):
    status: int
    headers: Mapping[str, str]


Post = Callable[[bytes | Upload], Awaitable[tuple[Reply, bytes]]]


class Gate:
    """A connection for one piece. Its questions reach the process that has the clip."""

    def __init__(self, session: aiohttp.ClientSession, url: str) -> None:
        self._session, self._url = session, f"{url}/v1/chat/completions/gated"
        self._socket: aiohttp.ClientWebSocketResponse | None = None

    async def close(self) -> None:
        """The server forgets a request that it still holds."""
        socket, self._socket = self._socket, None
        if socket is not None:
            await socket.close()

    async def post(
        self, body: bytes | Upload, may_go: MayGo
    ) -> tuple[Reply, bytes] | None:
        """The reply, or None if the request was not to go on."""
        answer = None
        try:
            async with asyncio.timeout(self._session.timeout.total):
                if self._socket is None:
                    self._socket = await self._session.ws_connect(
                        self._url, max_msg_size=0
                    )
                answer = await _exchange(self._socket, body, may_go)
        except aiohttp.WSServerHandshakeError as refusal:
            answer = _reply_for(refusal), b""
        finally:
            if answer is None or answer[0].status != HTTPStatus.OK:
                await self.close()
        return answer


def _reply_for(refusal: aiohttp.WSServerHandshakeError) -> Reply:
    status = refusal.status
    if status < HTTPStatus.INTERNAL_SERVER_ERROR and status not in _PASSING:
        raise CaptionError(
            f"--skip needs a WebSocket, which the server refuses with HTTP {status}. "
            "It may need a newer vLLM, or a proxy before it may not pass WebSockets on"
        )
    return Reply(status, CIMultiDict(refusal.headers or {}))


async def _send(socket: aiohttp.ClientWebSocketResponse, body: bytes | Upload) -> None:
    """A server that has stopped reading says why, or has closed the connection."""

    async def send(data: bytes) -> None:
        for start in range(0, len(data), _MESSAGE_BYTES):
            await socket.send_bytes(data[start : start + _MESSAGE_BYTES])

    with suppress(ConnectionError):
        if isinstance(body, bytes):
            return await send(body)
        async for chunk in body:
            await send(chunk)


async def _exchange(
    socket: aiohttp.ClientWebSocketResponse, body: bytes | Upload, may_go: MayGo
) -> tuple[Reply, bytes] | None:
    """The body is sent aside, as the server's pings are answered only while reading."""
    await socket.send_json({"length": len(body)})
    try:
        async with asyncio.TaskGroup() as tasks:
            sending = None
            while (got := await socket.receive()).type is aiohttp.WSMsgType.TEXT:
                message = got.json()
                if message["type"] == "send":
                    sending = tasks.create_task(_send(socket, body))
                elif message["type"] == "videos":
                    if not await may_go(message["video_info"]):
                        return None
                    await socket.send_str("go")
                elif message["type"] == "reply":
                    if sending is not None:
                        sending.cancel()
                    reply = Reply(message["status"], CIMultiDict(message["headers"]))
                    return reply, message["body"].encode()
            raise ConnectionError("it closed the connection")
    except ExceptionGroup as group:
        raise group.exceptions[0] from None
