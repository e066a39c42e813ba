# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Prometheus metrics of the media front end. They add up across API processes."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cache
from typing import Any

from vllm.exceptions import MediaLimitError, VLLMClientError

from .context import around_load
from .stages import MediaTrace, stage, tracing

_SECONDS = [0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100]


class MediaMetrics:
    def __init__(self) -> None:
        # The library chooses its multi-process mode when it is first imported.
        from prometheus_client import Counter, Gauge, Histogram

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(f"vllm:media_{name}", text, labels, registry=None)

        def gauge(name: str, text: str, label: str) -> Gauge:
            name = f"vllm:media_{name}"
            return Gauge(
                name, text, [label], registry=None, multiprocess_mode="livesum"
            )

        self.seconds = Histogram(
            "vllm:media_stage_seconds",
            "Time that one item spent in a stage, summed over threads.",
            ["stage", "modality", "backend"],
            buckets=_SECONDS,
            registry=None,
        )
        self.packets = counter(
            "packets", "Video packets decoded and skipped.", "backend", "outcome"
        )
        self.fallbacks = counter(
            "fallbacks", "Items that a backend left to another.", "backend", "cause"
        )
        self.failures = counter(
            "failures", "Items that did not load.", "modality", "backend", "cause"
        )
        self.pool_size = gauge("gpu_pool_size_bytes", "GPU memory to lease.", "pool")
        self.pool_used = gauge("gpu_pool_used_bytes", "GPU memory leased.", "pool")
        self.waiters = gauge("waiters", "Items that are waiting.", "resource")

    def register(self) -> None:
        """Call once the engine's logger exists: it drops all other vLLM metrics."""
        from prometheus_client import REGISTRY

        for metric in vars(self).values():
            with suppress(ValueError):  # Registered already.
                REGISTRY.register(metric)


@cache
def media_metrics() -> MediaMetrics:
    return MediaMetrics()


def is_over_limit(error: BaseException | None) -> bool:
    """Whether an item was refused for its size, by `error` or by a cause of it."""
    if error is None:
        return False
    is_file_size = getattr(error, "parameter", None) == "max_filesize_mb"
    is_limit = is_file_size or isinstance(error, MediaLimitError)
    return is_limit or is_over_limit(error.__cause__)


def failure_cause(error: BaseException) -> str:
    """One of a few labels, so that requests cannot multiply the series."""
    if isinstance(error, asyncio.CancelledError):
        return "cancelled"
    if cause := getattr(error, "metric_cause", None):
        return cause
    if is_over_limit(error):
        return "over_limit"
    modules = {type(e).__module__.partition(".")[0] for e in (error, error.__cause__)}
    if modules & {"aiohttp", "requests"} or isinstance(error, TimeoutError):
        return "download"
    is_invalid = isinstance(error, ValueError | TypeError | VLLMClientError)
    return "invalid" if is_invalid else "internal"


_recordings: list[dict[str, list[float]]] = []


@contextmanager
def recording_stages() -> Iterator[dict[str, list[float]]]:
    """Also keep each item's times, under the names that benchmarks use."""
    recording: dict[str, list[float]] = defaultdict(list)
    _recordings.append(recording)
    try:
        yield recording
    finally:
        _recordings[:] = [r for r in _recordings if r is not recording]


def _publish(modality: str, trace: MediaTrace) -> None:
    metrics = media_metrics()
    # A cancelled item's thread may still be adding to its trace.
    for name, seconds in dict(trace.seconds).items():
        metrics.seconds.labels(name, modality, trace.backend).observe(seconds)
        for recording in _recordings:
            recording[f"{name}_secs"].append(seconds)
    for outcome, count in dict(trace.packets).items():
        metrics.packets.labels(trace.backend, outcome).inc(count)
    for backend, cause in trace.fallbacks:
        metrics.fallbacks.labels(backend, cause).inc()


@contextmanager
def measuring(modality: str) -> Iterator[None]:
    """Measure the loading of one item. Time that no stage claims is `fetch`."""
    with tracing() as trace:
        try:
            with stage("fetch"):
                yield
        except BaseException as error:
            cause = failure_cause(error)
            media_metrics().failures.labels(modality, trace.backend, cause).inc()
            raise
        finally:
            _publish(modality, trace)


@around_load
def measured(url: str, media_io: Any) -> AbstractContextManager[None]:
    return measuring(getattr(media_io, "modality", "other"))


@contextmanager
def measuring_processor(modalities: Iterable[str]) -> Iterator[None]:
    """The processor takes a request's items together, so this counts requests."""
    names = sorted(modalities)
    modality = names[0] if len(names) == 1 else "mixed"
    start = time.perf_counter()
    try:
        yield
    except Exception as error:
        cause = failure_cause(error)
        media_metrics().failures.labels(modality, "processor", cause).inc()
        raise
    seconds = time.perf_counter() - start
    media_metrics().seconds.labels("processor", modality, "processor").observe(seconds)
