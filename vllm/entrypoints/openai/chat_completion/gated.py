# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Chat requests over a WebSocket, each of which waits for a word before the model.

Only the server has a video's frames, and only the client knows which videos it wants.
One connection carries both the question and the answer, so they meet in the process
that holds the frames, whatever lies between. docs/features/video_measures.md has the
messages. Each request goes through the app as an ordinary POST, with all its checks.
"""

import asyncio
import json
from contextlib import suppress
from dataclasses import replace
from http import HTTPStatus

from starlette.types import Message, Scope
from starlette.websockets import WebSocket, WebSocketDisconnect

from vllm import envs
from vllm.exceptions import GracefulHTTPError
from vllm.logger import init_logger
from vllm.multimodal.loading.context import current_context, using
from vllm.multimodal.loading.video_info import VideoInfo, VideoInquiry

logger = init_logger(__name__)

_OWN_HEADERS = (b"connection", b"upgrade", b"sec-websocket-", b"content-")


def _as_post(scope: Scope, length: int) -> Scope:
    kept = ("asgi", "http_version", "server", "client", "root_path", "state")
    path = scope["path"].removesuffix("/gated")
    headers = [(name.lower(), value) for name, value in scope["headers"]]
    return {name: scope[name] for name in kept if name in scope} | {
        "type": "http",
        "method": "POST",
        "scheme": scope["scheme"].replace("ws", "http"),
        "path": path,
        "raw_path": path.encode(),
        "query_string": b"",
        "headers": [
            *(header for header in headers if not header[0].startswith(_OWN_HEADERS)),
            (b"content-type", b"application/json"),
            (b"content-length", b"%d" % length),
        ],
    }


class _Exchange:
    """One request and its reply."""

    def __init__(self, socket: WebSocket, length: int) -> None:
        self._socket, self._length, self._unread = socket, length, length
        self._may_go, self._is_over = asyncio.Event(), asyncio.Event()
        self._listener: asyncio.Task[None] | None = None
        self._start: Message | None = None
        self._reply = bytearray()

    async def _tell(self, **message: object) -> None:
        try:
            await self._socket.send_json(message)
        except (WebSocketDisconnect, RuntimeError):
            self._is_over.set()

    async def _listen(self) -> None:
        while (await self._socket.receive()).get("text") == "go":
            self._may_go.set()
        self._is_over.set()

    async def _receive(self) -> Message:
        if self._unread == self._length:
            # Sent unasked, a body that waits for memory would hold up the pongs.
            await self._tell(type="send")
        if self._unread and not self._is_over.is_set():
            chunk = (await self._socket.receive()).get("bytes") or b""
            if 0 < len(chunk) <= self._unread:
                self._unread -= len(chunk)
                if not (more := self._unread > 0):
                    self._listener = asyncio.create_task(self._listen())
                return {"type": "http.request", "body": chunk, "more_body": more}
            self._is_over.set()
        await self._is_over.wait()
        return {"type": "http.disconnect"}

    async def _send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self._start = message
        self._reply += message.get("body", b"")

    async def _gate(self, videos: list[VideoInfo]) -> None:
        """If the client leaves, the request is cancelled here like any other."""
        await self._tell(type="videos", video_info=[v.model_dump() for v in videos])
        try:
            async with asyncio.timeout(envs.VLLM_VIDEO_FETCH_TIMEOUT):
                await self._may_go.wait()
        except TimeoutError:
            text = "The client did not say to go on. See VLLM_VIDEO_FETCH_TIMEOUT."
            raise GracefulHTTPError(text, HTTPStatus.REQUEST_TIMEOUT) from None

    async def run(self) -> bool:
        """Returns whether the connection can carry another request."""
        scope = _as_post(self._socket.scope, self._length)
        inquiry = VideoInquiry(gate=self._gate)
        try:
            with using(replace(current_context(), video_info=inquiry)):
                await self._socket.app(scope, self._receive, self._send)
        except Exception:
            # The app raises again what it has answered with an error.
            logger.exception("A gated request failed.")
        finally:
            if self._listener is not None:
                self._listener.cancel()
        if self._start is None or self._is_over.is_set():
            return False
        headers = self._start["headers"]
        await self._tell(
            type="reply",
            status=self._start["status"],
            headers={k.decode("latin-1"): v.decode("latin-1") for k, v in headers},
            body=self._reply.decode(errors="replace"),
        )
        return not (self._unread or self._is_over.is_set())


def _length_in(message: Message) -> int:
    with suppress(ValueError, LookupError, TypeError):
        if type(length := json.loads(message["text"])["length"]) is int:
            return length
    return 0


async def serve_gated(socket: WebSocket) -> None:
    # Browsers do not hold a WebSocket to the server's list of allowed origins.
    if "origin" in socket.headers:
        return await socket.close()
    await socket.accept()
    while (length := _length_in(await socket.receive())) > 0:
        if not await _Exchange(socket, length).run():
            break
