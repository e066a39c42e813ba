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
from .waits import MediaBusyError, MediaCancelledError

_RESOURCE = "media_memory"


@dataclass
class _Share:
    size: int
    used: int = 0
    waiting: deque[tuple["Claim", int, Future[None]]] = field(default_factory=deque)

    def _admits(self, size: int) -> bool:
        """If all who hold bytes wait for more, the first goes beyond the share."""
        if self.used + size <= self.size:
            return True
        return self.used == sum(claim.held for claim, *_ in self.waiting)

    def grant(self) -> None:
        while self.waiting and self._admits(self.waiting[0][1]):
            claim, size, granted = self.waiting.popleft()
            if granted.set_running_or_notify_cancel():
                self.used, claim.held = self.used + size, claim.held + size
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
        self._is_over = False
        self.held = 0

    async def take(self, size: int) -> None:
        """Call it once, for an item whose size is known."""
        await self._hold(size, counts_as=size)

    async def grow(self, size: int) -> None:
        """Hold `size` in all, for a large item whose size shows only as it arrives."""
        await self._hold(size, counts_as=sys.maxsize)

    async def _hold(self, size: int, counts_as: int) -> None:
        if self._budget is None:
            return
        granted: Future[None] = Future()
        with self._budget.lock:
            if self._is_over:  # Its owner, on another loop, has left.
                raise MediaCancelledError
            self._share = share = self._budget.share_for(counts_as)
            if (more := min(size, share.size) - self.held) <= 0:
                return
            # One that has begun goes first, so that it ends and makes room.
            join = share.waiting.appendleft if self.held else share.waiting.append
            join((self, more, granted))
            share.grant()
        if granted.done():
            return
        timeout = envs.VLLM_MEDIA_WAIT_TIMEOUT
        try:
            with (
                stage("wait"),
                media_metrics().waiters.labels(_RESOURCE).track_inprogress(),
            ):
                turn = asyncio.wrap_future(granted)
                await asyncio.wait_for(turn, timeout if timeout > 0 else None)
        except TimeoutError:
            raise MediaBusyError(_RESOURCE) from None

    def give_back(self, size: int) -> None:
        """A small remainder leaves the large share, as an item may need all of that."""
        if self._budget is None:
            return
        with self._budget.lock:
            if (share := self._share) is not None:
                size = min(max(size, 0), self.held)
                share.used, self.held = share.used - size, self.held - size
                for waiter in [w for w in share.waiting if w[0] is self]:
                    share.waiting.remove(waiter)
                    waiter[2].cancel()
                fitting = self._budget.share_for(self.held)
                if fitting is not share and fitting.used + self.held <= fitting.size:
                    share.used -= self.held
                    fitting.used += self.held
                    self._share = fitting
                share.grant()

    def __enter__(self) -> "Claim":
        return self

    def __exit__(self, *_: object) -> None:
        self._is_over = True
        self.give_back(sys.maxsize)
