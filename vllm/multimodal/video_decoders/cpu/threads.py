# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Share the cores that this process may use among all clips being decoded."""

import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import copy_context
from functools import cache
from typing import TypeVar

from vllm.multimodal.loading.stages import note_wait, stage
from vllm.utils.torch_utils import available_cpu_count

_Task = TypeVar("_Task")
_Result = TypeVar("_Result")
# FFmpeg's frame threads gain little beyond this, and each holds pictures.
_MAX_THREADS_PER_TASK = 8
# About 700 frames of 1080p, which is a few seconds of one core.
_LONG_WORK_PIXELS = 1_500_000_000


class CpuThreads:
    def __init__(self, cores: int) -> None:
        self._free = cores
        self._waiting_tasks = 0
        self._changed = threading.Condition()
        self._executor = ThreadPoolExecutor(cores, "video-decode")

    @contextmanager
    def _share(self) -> Iterator[int]:
        with self._changed:
            self._changed.wait_for(lambda: self._free > 0)
            share = max(1, self._free // self._waiting_tasks)
            share = min(share, _MAX_THREADS_PER_TASK)
            self._waiting_tasks -= 1
            self._free -= share
        try:
            yield share
        finally:
            with self._changed:
                self._free += share
                self._changed.notify_all()

    @stage(None)
    def run(
        self, work: Callable[[_Task, int], _Result], tasks: Sequence[_Task]
    ) -> list[_Result]:
        """Call `work(task, threads)` for each task, and raise the first failure.

        A task gets several threads only while cores outnumber the waiting tasks.
        """
        submitted, starts = time.perf_counter(), list[float]()

        def run_one(task: _Task) -> _Result:
            with self._share() as threads, stage("decode"):
                starts.append(time.perf_counter())
                return work(task, threads)

        with self._changed:
            self._waiting_tasks += len(tasks)
        submit = self._executor.submit
        futures = [submit(copy_context().run, run_one, task) for task in tasks]
        _, pending = wait(futures, return_when=FIRST_EXCEPTION)
        with self._changed:
            self._waiting_tasks -= sum(future.cancel() for future in pending)
        started = [future for future in futures if not future.cancelled()]
        wait(started)
        note_wait(min(starts, default=submitted) - submitted)
        return [future.result() for future in started]


_lock = threading.Lock()


@cache
def _threads_of(pid: int, is_long: bool = False) -> CpuThreads:
    return CpuThreads(available_cpu_count())


def cpu_threads(pixels: int = 0, is_in_parts: bool = False) -> CpuThreads:
    """This process's share-out, for a clip that needs so many `pixels` decoded.

    Long work, and files that are read in parts, have threads of their own, so that a
    short clip does not queue behind them. Threads do not survive a fork, hence the pid.
    """
    with _lock:
        return _threads_of(os.getpid(), is_in_parts or pixels > _LONG_WORK_PIXELS)
