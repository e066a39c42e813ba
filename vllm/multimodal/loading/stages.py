# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Where one media item's time goes, on whichever threads it is spent.

The record travels in a context variable, so loaders keep their signatures. Outside
`tracing`, everything here does nothing.
"""

import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Literal

Stage = Literal["fetch", "wait", "index", "decode", "fit"]


@dataclass
class MediaTrace:
    backend: str = "none"
    """What decoded the item, or last tried to."""

    seconds: dict[Stage, float] = field(default_factory=lambda: defaultdict(float))
    """Summed over threads. A stage excludes those inside it."""

    packets: Counter[str] = field(default_factory=Counter)
    fallbacks: list[tuple[str, str]] = field(default_factory=list)
    """Each backend that refused the item, and its cause."""


@dataclass
class _Span:
    trace: MediaTrace
    inner_seconds: float = 0.0


_span: ContextVar[_Span | None] = ContextVar("media_span", default=None)
_adding = threading.Lock()


@contextmanager
def tracing() -> Iterator[MediaTrace]:
    span = _Span(MediaTrace())
    token = _span.set(span)
    try:
        yield span.trace
    finally:
        _span.reset(token)


@contextmanager
def stage(name: Stage | None) -> Iterator[None]:
    """Time a block or a function. `None` is for waiting on threads that are timed."""
    outer = _span.get()
    if outer is None:
        yield
        return
    span, start = _Span(outer.trace), time.perf_counter()
    token = _span.set(span)
    try:
        yield
    finally:
        _span.reset(token)
        seconds = time.perf_counter() - start
        with _adding:
            outer.inner_seconds += seconds
            if name is not None:
                span.trace.seconds[name] += max(0.0, seconds - span.inner_seconds)


def note_backend(backend: str) -> None:
    if span := _span.get():
        span.trace.backend = backend


def note_wait(seconds: float) -> None:
    if span := _span.get():
        with _adding:
            span.trace.seconds["wait"] += seconds


def note_packets(decoded: int, total: int) -> None:
    if span := _span.get():
        span.trace.packets.update(decoded=decoded, skipped=total - decoded)


def note_fallback(backend: str, cause: str) -> None:
    if span := _span.get():
        span.trace.fallbacks.append((backend, cause))
