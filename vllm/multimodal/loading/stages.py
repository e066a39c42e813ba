# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Where one media item's time goes, on whichever threads it is spent.

The record travels in the item's `MediaContext`. Outside `tracing`, everything here
does nothing.
"""

import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Literal

from .context import MediaContext, current_context, using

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
class Span:
    """One stretch of an item's time, on one thread."""

    trace: MediaTrace
    inner_seconds: float = 0.0


_adding = threading.Lock()


@contextmanager
def tracing() -> Iterator[MediaTrace]:
    span = Span(MediaTrace())
    with using(replace(current_context(), span=span)):
        yield span.trace


@contextmanager
def stage(name: Stage | None) -> Iterator[None]:
    """Time a block or a function. `None` is for waiting on threads that are timed.

    Stages nest as the calls do, so this always works on the current context.
    """
    context = current_context()
    outer = context.span
    if outer is None:
        yield
        return
    span, start = Span(outer.trace), time.perf_counter()
    try:
        with using(replace(context, span=span)):
            yield
    finally:
        seconds = time.perf_counter() - start
        with _adding:
            outer.inner_seconds += seconds
            if name is not None:
                span.trace.seconds[name] += max(0.0, seconds - span.inner_seconds)


def _trace_of(context: MediaContext | None) -> MediaTrace | None:
    span = (context or current_context()).span
    return None if span is None else span.trace


def note_backend(backend: str, context: MediaContext | None = None) -> None:
    if trace := _trace_of(context):
        trace.backend = backend


def note_wait(seconds: float, context: MediaContext | None = None) -> None:
    if trace := _trace_of(context):
        with _adding:
            trace.seconds["wait"] += seconds


def note_packets(decoded: int, total: int, context: MediaContext | None = None) -> None:
    if trace := _trace_of(context):
        # The runs of open groups overlap, so a packet may be decoded twice.
        trace.packets.update(decoded=decoded, skipped=max(total - decoded, 0))


def note_fallback(
    backend: str, cause: str, context: MediaContext | None = None
) -> None:
    if trace := _trace_of(context):
        trace.fallbacks.append((backend, cause))
