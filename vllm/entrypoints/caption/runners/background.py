# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Run a job on a thread of its own, for a caller who takes the results one by one."""

import asyncio
import contextvars
import threading
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import Future
from contextlib import suppress

from ..job.clip import Clip
from ..job.record import Record
from ..job.spec import CaptionJob
from .dispatch import Runner, caption_all

_RESULTS_AHEAD = 64


class _Results:
    """Results that the caller has not taken. No clip is begun while they are many."""

    def __init__(self) -> None:
        self._records, self._changed = deque[Record](), threading.Condition()
        self._has_ended = False

    def paced(self, groups: Iterable[list[Clip]]) -> Iterator[list[Clip]]:
        for questions in groups:
            yield questions
            with self._changed:
                while len(self._records) >= _RESULTS_AHEAD and not self._has_ended:
                    self._changed.wait()

    def put(self, record: Record) -> None:
        with self._changed:
            self._records.append(record)
            self._changed.notify_all()

    def end(self) -> None:
        with self._changed:
            self._has_ended = True
            self._changed.notify_all()

    def take(self) -> Record | None:
        with self._changed:
            self._changed.wait_for(lambda: self._records or self._has_ended)
            self._changed.notify_all()
            return self._records.popleft() if self._records else None


def results_of(
    runner: Runner, job: CaptionJob, groups: Iterable[list[Clip]]
) -> Generator[Record, None, None]:
    """`caption_all` as a generator, which works inside an event loop too.

    The engine ends when it is closed.
    """
    results, outcome = _Results(), Future[None]()
    running = Future[asyncio.Task[None]]()

    async def serve() -> None:
        own = asyncio.current_task()
        assert own is not None
        running.set_result(own)
        await caption_all(runner, job, results.paced(groups), results.put)

    def run() -> None:
        try:
            outcome.set_result(asyncio.run(serve()))
        except BaseException as error:
            outcome.set_exception(error)
        results.end()

    in_context = contextvars.copy_context().run
    thread = threading.Thread(target=in_context, args=[run], daemon=True)
    thread.start()
    task = running.result()
    try:
        yield from iter(results.take, None)
        outcome.result()
    finally:
        with suppress(RuntimeError):  # The loop is closed if the job has ended.
            task.get_loop().call_soon_threadsafe(task.cancel)
        thread.join()
