# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Ask object storage for a range of an object."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from http import HTTPStatus
from typing import Any

import regex as re

from vllm.exceptions import GracefulHTTPError
from vllm.logger import init_logger
from vllm.utils.url_secrets import without_secrets

from .byte_source import HEAD_BYTES, Range, SourceChangedError, SourceError
from .remote import RangeUnusable, Reply
from .storage import StorageUrl

logger = init_logger(__name__)

# obstore has one class for these and all other failures, and no field for the status.
_BUSY = re.compile(r"status code: (?:429|503)")


class StorageError(GracefulHTTPError):
    """The storage failed, or the server's settings for it are wrong."""

    metric_cause = "download"

    def __init__(self, url: str, is_busy: bool = False) -> None:
        message = f"Cannot read {url} from its storage. The server's log says why."
        status = HTTPStatus.SERVICE_UNAVAILABLE if is_busy else HTTPStatus.BAD_GATEWAY
        super().__init__(message, status)


class StorageRemote:
    """obstore retries by itself, after HTTP 429 too, and resumes a cut reply."""

    may_be_mirrored = False

    def __init__(self, place: StorageUrl) -> None:
        self._place, self.url = place, str(place)

    def _explained(self, error: Exception) -> Exception:
        """Explain it anew: obstore's text names the endpoint, and may quote a token."""
        from obstore import exceptions

        failed = f"Failed to fetch media from {self.url}"
        if isinstance(error, FileNotFoundError | exceptions.NotFoundError):
            return SourceError(f"{failed}: there is no such object.")
        if isinstance(error, exceptions.PreconditionError):
            return SourceChangedError()
        self._place.doubt_credentials()
        denials = exceptions.PermissionDeniedError, exceptions.UnauthenticatedError
        if isinstance(error, (PermissionError, *denials)):
            return SourceError(f"{failed}: the storage denies this server access.")
        cause = str(error).partition("\n")[0]
        logger.warning("%s: %s", failed, without_secrets(cause))
        return StorageError(self.url, bool(_BUSY.search(cause)))

    async def _ends_by(self, place: int) -> bool:
        """Whether the object has no byte there, so that a range of it is refused."""
        with suppress(Exception):
            async with asyncio.timeout(3):
                store = await self._place.store_async()
                return (await store.head_async(self._place.key))["size"] <= place
        return False

    async def _chunks(self, result: Any) -> AsyncIterator[bytes]:
        try:
            async for chunk in result.stream(HEAD_BYTES):
                yield chunk
        except Exception as error:
            raise self._explained(error) from None

    @asynccontextmanager
    async def get(self, wanted: Range | None) -> AsyncIterator[Reply]:
        from obstore.exceptions import GenericError

        options: Any = {"range": wanted} if wanted else {}
        try:
            store = await self._place.store_async()
            result = await store.get_async(self._place.key, options=options)
        except Exception as error:
            is_unnamed = isinstance(error, GenericError)
            if wanted and is_unnamed and await self._ends_by(wanted[0]):
                raise RangeUnusable from None
            raise self._explained(error) from None
        start, meta = result.range[0] if wanted else None, result.meta
        media_type = result.attributes.get("Content-Type")
        yield Reply(
            self._chunks(result), start, meta["size"], meta["e_tag"], True, media_type
        )
