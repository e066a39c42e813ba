# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""What a request is told when its media's server is busy or slow."""

import asyncio
import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from http import HTTPStatus

from vllm.connections import MediaFetchDeadlineExceededError, http_status, retry_after
from vllm.exceptions import GracefulHTTPError

from ..loading.waits import MediaBusyError


class SourceBusyError(MediaBusyError):
    """The media's server asks for patience. Its `Retry-After` is passed on."""

    metric_cause = "download"

    def __init__(self, status: int, seconds: float) -> None:
        GracefulHTTPError.__init__(
            self,
            f"The server that holds the media answers HTTP {status}. Try again later.",
            HTTPStatus.SERVICE_UNAVAILABLE,
        )
        if seconds:
            self.headers = {"Retry-After": str(math.ceil(seconds))}


def as_busy(error: Exception) -> SourceBusyError | None:
    status, seconds = http_status(error), retry_after(error)
    is_busy = status == 429 or (status == 503 and seconds)
    return SourceBusyError(status or 0, seconds) if is_busy else None


@asynccontextmanager
async def one_deadline(timeout: float | None) -> AsyncIterator[None]:
    """For all attempts at a download. The first two have 1 and 4 times `timeout`."""
    try:
        async with asyncio.timeout(timeout and 5 * timeout) as timer:
            yield
    except TimeoutError:
        if not timer.expired():
            raise
        message = "Media fetch exceeded its time limit"
        raise MediaFetchDeadlineExceededError(message) from None
