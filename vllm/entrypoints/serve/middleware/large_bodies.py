# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Read large JSON bodies within the process's budget for encoded media."""

import asyncio
import time
from contextlib import suppress
from dataclasses import replace
from http import HTTPStatus

from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from vllm import envs
from vllm.exceptions import GracefulHTTPError
from vllm.multimodal.loading.byte_budget import Claim
from vllm.multimodal.loading.context import current_context, using
from vllm.multimodal.loading.uploads import Uploads
from vllm.multimodal.loading.waits import MediaBusyError
from vllm.multimodal.sources.remote import SLOWEST_BYTES_PER_SECOND
from vllm.utils.mem_constants import MiB_bytes

from ..exception_handling.handlers.exception import exception_handler

_LARGE_BYTES = MiB_bytes
# A body of unstated length is claimed in such steps, once it has passed the first.
_STEP_BYTES = 16 * MiB_bytes
# A body is held beside what is parsed or decoded from it.
_COPIES = 2
# These load each video once, and neither store nor return the messages.
_UPLOAD_ROUTES = ("/v1/chat/completions", "/v1/chat/completions/render")


async def _discard(receive: Receive) -> None:
    """A client that is still sending would see a reset in place of the refusal."""
    with suppress(TimeoutError):
        async with asyncio.timeout(2 * envs.VLLM_VIDEO_FETCH_TIMEOUT):
            while (await receive()).get("more_body"):
                pass


async def _read(receive: Receive, length: int | None, claim: Claim) -> bytearray | None:
    """None if the client has left. A trickle would keep others from the budget."""
    body, claimed = bytearray(), 0
    began = time.monotonic()
    while True:
        if (length or len(body)) > max(claimed, 0 if length else _STEP_BYTES):
            claimed, asked = length or len(body) + _STEP_BYTES, time.monotonic()
            try:
                await (claim.take if length else claim.grow)(_COPIES * claimed)
            except MediaBusyError:
                await _discard(receive)
                raise
            began += time.monotonic() - asked
        seconds = (
            2 * envs.VLLM_VIDEO_FETCH_TIMEOUT + len(body) / SLOWEST_BYTES_PER_SECOND
        )
        try:
            async with asyncio.timeout(began + seconds - time.monotonic()):
                message = await receive()
        except TimeoutError:
            text = "The request's body came too slowly. See VLLM_VIDEO_FETCH_TIMEOUT."
            raise GracefulHTTPError(text, HTTPStatus.REQUEST_TIMEOUT) from None
        if message["type"] != "http.request":
            return None
        body += message.get("body", b"")
        if not message.get("more_body"):
            if not claimed and len(body) >= _LARGE_BYTES:
                await claim.take(_COPIES * len(body))
            return body


class LargeBodyMiddleware:
    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope) if scope.get("method") == "POST" else Headers()
        stated = headers.get("content-length", "")
        length = int(stated) if stated.isdecimal() else None
        is_json = "json" in headers.get("content-type", "").lower()
        if not is_json or (length is not None and length < _LARGE_BYTES):
            return await self.app(scope, receive, send)
        online = getattr(scope["app"].state, "online_renderer", None)
        front_end = online and online.renderer.media_front_end
        if not (front_end and front_end.processor):
            return await self.app(scope, receive, send)

        with Claim(front_end.byte_budget) as claim:
            try:
                body = await _read(receive, length, claim)
            except GracefulHTTPError as error:
                response = await exception_handler(Request(scope), error)
                return await response(scope, receive, send)
            if body is None:
                return None
            uploads = Uploads(claim.give_back)
            # A plugin's connector would not know the URLs that stand in.
            is_ours = envs.VLLM_MEDIA_CONNECTOR == "http"
            has_uploads = is_ours and scope["path"].endswith(_UPLOAD_ROUTES)
            rest = await asyncio.to_thread(
                uploads.take_from if has_uploads else bytes, body
            )
            del body
            claim.give_back(claim.held - uploads.num_bytes - _COPIES * len(rest))
            unsent: list[Message] = [{"type": "http.request", "body": rest}]

            async def receive_again() -> Message:
                return unsent.pop() if unsent else await receive()

            with using(replace(current_context(), uploads=uploads)):
                return await self.app(scope, receive_again, send)
