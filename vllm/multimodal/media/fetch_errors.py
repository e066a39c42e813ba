# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""What a request is told when its media's server is busy or out of reach."""

import math
from http import HTTPStatus

from vllm.connections import http_status, retry_after
from vllm.exceptions import GracefulHTTPError, VLLMUnprocessableEntityError

from ..loading.waits import MediaBusyError, PassingError


class SourceUnreachableError(PassingError, VLLMUnprocessableEntityError):
    """The media's server failed or timed out. A later request may find it back."""

    metric_cause = "download"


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
