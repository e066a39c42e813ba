# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Bound the encoded media that one process holds, across all its requests."""

import asyncio
import sys
import threading
from collections import deque
from concurrent.futures import Future
from dataclasses import dataclass, field

from vllm import envs

from .metrics import media_metrics
from .stages import stage
from .waits import MediaBusyError

_RESOURCE = "media_memory"


@dataclass
class _Share:
    size: int
    used: int = 0
    waiting: deque[tuple["Claim", int, Future[None]]] = field(default_factory=deque)

    def grant(self) -> None:
        while self.waiting and self.used + self.waiting[0][1] <= self.size:
            claim, size, granted = self.waiting.popleft()
            if granted.set_running_or_notify_cancel():
                self.used, claim.held = self.used + size, size
                granted.set_result(None)


class ByteBudget:
    """Large items have a quarter of it and small ones the rest, each in order.

    So neither kind waits for the other. An item that exceeds its share takes it all.
    """

    def __init__(self, total_bytes: int) -> None:
        self.lock = threading.Lock()
        self._largest_small = total_bytes // 64
        self._large = _Share(total_bytes // 4)
        self._small = _Share(total_bytes - self._large.size)

    @property
    def used_bytes(self) -> int:
        return self._small.used + self._large.used

    def share_for(self, size: int) -> _Share:
        return self._large if size > self._largest_small else self._small


class Claim:
    """One item's bytes of a budget, if there is one. Any thread or loop may use it."""

    def __init__(self, budget: ByteBudget | None) -> None:
        self._budget = budget
        self._share: _Share | None = None
        self._granted: Future[None] = Future()
        self.held = 0

    async def take(self, size: int) -> None:
        """Call it once. Two that held some while waiting for more would deadlock."""
        if self._budget is None:
            return
        with self._budget.lock:
            self._share = share = self._budget.share_for(size)
            share.waiting.append((self, min(size, share.size), self._granted))
            share.grant()
        if self._granted.done():
            return
        timeout = envs.VLLM_MEDIA_WAIT_TIMEOUT
        try:
            with (
                stage("wait"),
                media_metrics().waiters.labels(_RESOURCE).track_inprogress(),
            ):
                granted = asyncio.wrap_future(self._granted)
                await asyncio.wait_for(granted, timeout if timeout > 0 else None)
        except TimeoutError:
            raise MediaBusyError(_RESOURCE) from None

    def give_back(self, size: int) -> None:
        if self._budget is None:
            return
        with self._budget.lock:
            if (share := self._share) is not None:
                size = min(max(size, 0), self.held)
                share.used, self.held = share.used - size, self.held - size
                share.waiting = deque(w for w in share.waiting if w[0] is not self)
                share.grant()

    def __enter__(self) -> "Claim":
        return self

    def __exit__(self, *_: object) -> None:
        self._granted.cancel()  # A later `take`, on another loop, then gets nothing.
        self.give_back(sys.maxsize)
