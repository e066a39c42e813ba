# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Waits in the media threads: in order, with a deadline, and only while wanted."""

import asyncio
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Executor
from contextvars import copy_context
from dataclasses import replace
from http import HTTPStatus
from typing import Any, TypeVar

from vllm import envs
from vllm.exceptions import GracefulHTTPError

from .context import MediaContext, current_context, using
from .metrics import media_metrics
from .stages import stage

_Result = TypeVar("_Result")


class PassingError(Exception):
    """A failure that may pass. Its reply has these headers, which tell clients so."""

    headers = {"Retry-After": "5"}


class MediaBusyError(PassingError, GracefulHTTPError):
    """An item's turn did not come in time. The request itself may be fine."""

    metric_cause = "busy"

    def __init__(self, resource: str) -> None:
        super().__init__(
            f"No {resource.replace('_', ' ')} came free within "
            f"VLLM_MEDIA_WAIT_TIMEOUT={envs.VLLM_MEDIA_WAIT_TIMEOUT:g} seconds. "
            "Try again later, or on another instance.",
            HTTPStatus.SERVICE_UNAVAILABLE,
        )


class MediaCancelledError(Exception):
    """Ends a thread's work on an item that nobody awaits any more."""


class Deadline:
    """How long an item may still wait, and whether it has been cancelled."""

    def __init__(self) -> None:
        self.start = time.monotonic()
        self.is_cancelled = False
        self.conditions: list[threading.Condition] = []

    def seconds_left(self) -> float | None:
        timeout = envs.VLLM_MEDIA_WAIT_TIMEOUT
        return self.start + timeout - time.monotonic() if timeout > 0 else None

    def cancel(self) -> None:
        self.is_cancelled = True
        for condition in list(self.conditions):
            with condition:
                condition.notify_all()


async def run_cancellably(
    executor: Executor, load: Callable[..., _Result], *args: Any
) -> _Result:
    """Call `load` on a thread, in this context. Its deadline starts now."""
    deadline = Deadline()

    @stage("fetch")
    def run() -> _Result:
        with using(replace(current_context(), deadline=deadline)):
            return load(*args)

    loop = asyncio.get_running_loop()
    with stage("wait"):
        try:
            return await loop.run_in_executor(executor, copy_context().run, run)
        except asyncio.CancelledError:
            deadline.cancel()
            raise


def stop_if_cancelled(context: MediaContext | None = None) -> None:
    deadline = (context or current_context()).deadline
    if deadline is not None and deadline.is_cancelled:
        raise MediaCancelledError


def wait_until(
    changed: threading.Condition,
    is_ready: Callable[[], object],
    resource: str,
    has_deadline: bool = True,
    at_most: float | None = None,
) -> None:
    """Like `changed.wait_for`. It raises when the item is cancelled or overdue.

    Given `at_most`, it returns after that many seconds, or when overdue, ready or not.
    """
    stop_if_cancelled()
    if is_ready():
        return
    deadline = current_context().deadline or Deadline()
    deadline.conditions.append(changed)
    waiters = media_metrics().waiters.labels(resource)
    try:
        with stage("wait"), waiters.track_inprogress():
            timeout = deadline.seconds_left() if has_deadline else None
            if at_most is not None:
                timeout = at_most if timeout is None else min(timeout, at_most)
            is_in_time = changed.wait_for(
                lambda: deadline.is_cancelled or is_ready(), timeout
            )
            if not is_in_time and at_most is None:
                raise MediaBusyError(resource)
    finally:
        deadline.conditions.remove(changed)
    stop_if_cancelled()


class FairQueue:
    """First come, first served. Use it while holding `changed`."""

    def __init__(self, changed: threading.Condition, resource: str) -> None:
        self._changed, self._resource = changed, resource
        self._tickets: deque[object] = deque()

    def __len__(self) -> int:
        return len(self._tickets)

    def wait_turn(
        self, is_free: Callable[[], object], at_most: float | None = None
    ) -> None:
        self._tickets.append(ticket := object())
        try:
            wait_until(
                self._changed,
                lambda: self._tickets[0] is ticket and is_free(),
                self._resource,
                at_most=at_most,
            )
        finally:
            self._tickets.remove(ticket)
            self._changed.notify_all()
