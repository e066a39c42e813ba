# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Tell whether a replica still serves. Each check waits for its answer."""

import json
import time
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path

from .replica_metrics import read_metrics
from .utils.unix_http import get

# A server that is only short of CPU time takes far less.
_FROZEN_SECONDS = 120
_REQUESTS = ("vllm:num_requests_running", "vllm:num_requests_waiting")
# The cache fills while a long prompt is read, before any of its tokens are counted.
_WORK = ("vllm:prompt_tokens", "vllm:generation_tokens", "vllm:kv_cache_usage_perc")


def is_healthy(replica: Path) -> bool:
    """Whether its processes live. A hung engine passes too."""
    return get(replica, "/health", _FROZEN_SECONDS)[0] == HTTPStatus.OK


class Progress:
    """Notices an engine that is stuck in one step, or whose steps do nothing."""

    def __init__(self, replica: Path, seconds: float) -> None:
        """`seconds` is the longest that it may go without progress."""
        self._replica, self._seconds = replica, seconds
        self._work: list[float] = []
        self._since = time.monotonic()

    def _why_not_ready(self) -> str | None:
        """The engine answers between two steps."""
        path = f"/health_generate?timeout_s={self._seconds}"
        with suppress(ValueError):
            _, body = get(self._replica, path, self._seconds + _FROZEN_SECONDS)
            return json.loads(body).get("reason")
        return None

    def has_stopped(self) -> bool:
        if (reason := self._why_not_ready()) == "probe_timeout":
            return True
        families = read_metrics(self._replica) or []

        def values(names: tuple[str, ...]) -> list[float]:
            return [s.value for f in families if f.name in names for s in f.samples]

        work = values(_WORK)
        if work != self._work or reason == "sleeping" or not any(values(_REQUESTS)):
            self._work, self._since = work, time.monotonic()
        return time.monotonic() - self._since > self._seconds
