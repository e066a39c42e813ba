# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Time one loader on one workload: alone, and then under load."""

import math
import os
import statistics
import threading
import time
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass

from vllm.platforms import current_platform
from vllm.utils.import_utils import import_pynvml
from vllm.utils.mem_constants import MiB_bytes


@dataclass(frozen=True)
class Timing:
    clips_per_s: float
    alone_ms: float
    loaded_p50_ms: float
    loaded_max_ms: float
    cpu_ms: float


def _timed(load: Callable[[], object]) -> float:
    start = time.perf_counter()
    load()
    return (time.perf_counter() - start) * 1e3


def time_loader(
    load: Callable[[], object], concurrency: int, seconds: float, files: int = 1
) -> Timing:
    """`load` takes the next of `files` files each time."""

    def repeat(until: float, at_least: int = 1) -> list[float]:
        latencies: list[float] = []
        while len(latencies) < at_least or time.perf_counter() < until:
            latencies.append(_timed(load))
        return latencies

    with ThreadPoolExecutor(concurrency) as threads:

        def in_parallel(seconds: float, at_least: int = 1) -> list[float]:
            deadlines = [time.perf_counter() + seconds] * concurrency
            parts = threads.map(repeat, deadlines, [at_least] * concurrency)
            return [ms for part in parts for ms in part]

        # Builds each thread's state, and the decoders that each kind of file needs.
        in_parallel(0, math.ceil(files / concurrency))
        alone = repeat(time.perf_counter() + seconds / 4, at_least=max(3, files))
        start, cpu_start = time.perf_counter(), time.process_time()
        loaded = in_parallel(seconds)
        wall, cpu = time.perf_counter() - start, time.process_time() - cpu_start
    return Timing(
        clips_per_s=len(loaded) / wall,
        alone_ms=statistics.median(alone),
        loaded_p50_ms=statistics.median(loaded),
        loaded_max_ms=max(loaded),
        cpu_ms=cpu * 1e3 / len(loaded),
    )


class GpuMemory:
    """The first GPU's memory that some processes use, by NVML. By default, this one.

    In some containers NVML cannot name processes. It is then the card's rise since
    construction, so other users of the card count too.
    """

    def __init__(self, pids: Collection[int] = ()) -> None:
        self.peak_mib: float | None = None
        self._pids = set(pids) or {os.getpid()}
        self._device = None
        if current_platform.is_cuda():
            self._nvml = import_pynvml()
            self._nvml.nvmlInit()
            physical = current_platform.device_id_to_physical_device_id(0)
            self._device = self._nvml.nvmlDeviceGetHandleByIndex(physical)
            self._floor = self._nvml.nvmlDeviceGetMemoryInfo(self._device).used

    def sample(self) -> tuple[float, float]:
        """MiB of the processes, or 0 if none is named; and MiB of the card's rise."""
        running = [
            *self._nvml.nvmlDeviceGetComputeRunningProcesses(self._device),
            *self._nvml.nvmlDeviceGetMPSComputeRunningProcesses(self._device),
        ]
        named = {p.pid: p.usedGpuMemory or 0 for p in running if p.pid in self._pids}
        rise = self._nvml.nvmlDeviceGetMemoryInfo(self._device).used - self._floor
        return sum(named.values()) / MiB_bytes, rise / MiB_bytes

    @contextmanager
    def watch(self) -> Iterator[None]:
        """Set `peak_mib` to the most seen inside this block."""
        if self._device is None:
            yield
            return
        done, seen = threading.Event(), [self.sample()]

        def poll() -> None:
            while not done.wait(0.05):
                seen.append(self.sample())

        thread = threading.Thread(target=poll)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()
            self.peak_mib = max(own for own, _ in seen) or max(r for _, r in seen)
