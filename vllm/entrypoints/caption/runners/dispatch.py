# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Hand a stream of clips to the engines, as fast as they take them."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable
from contextlib import AbstractAsyncContextManager, aclosing
from typing import Protocol

from ..job.clip import Clip
from ..job.flow import read_aside
from ..job.record import Record
from ..job.spec import CaptionJob
from ..skipping.screening import Repeat
from .outages import HostDown

Write = Callable[[Record], None]
PutOff = HostDown | Repeat
"""Why a clip has to wait: for its host, or for the piece that it repeats."""

_MOST_WAITING = 16384


class Asker(Protocol):
    """Asks engines about clips. `Client` is the usual one, and explains each method."""

    width: int
    """How many clips it wants at once."""

    async def try_asking(
        self, questions: list[Clip], write: Write
    ) -> PutOff | None: ...

    async def wait_out(
        self, down: PutOff, questions: list[Clip], write: Write
    ) -> None: ...


class Runner(Protocol):
    """Where a job runs."""

    model: str
    """The model's name in the output."""

    def spare_gpu_bytes(self) -> int | None:
        """What its engines will leave of each GPU here, if they take any."""

    def connected(self, job: CaptionJob) -> AbstractAsyncContextManager[Asker]:
        """Starts the engines if they are the job's own, and ends them afterwards."""


async def _askable(
    job: CaptionJob, groups: Iterable[list[Clip]], write: Write
) -> AsyncGenerator[list[Clip], None]:
    async with aclosing(read_aside(groups)) as stream:
        async for questions in stream:
            for clip in questions:
                if clip.fault:
                    write(Record.of(job, clip, error=clip.fault))
            if rest := [clip for clip in questions if not clip.fault]:
                yield rest


async def _ask_all(
    asker: Asker, take: Callable[[], Awaitable[list[Clip] | None]], write: Write
) -> None:
    """A clip that waits for its host gives up its place, and holds up no others."""
    places, room = asyncio.Semaphore(asker.width), asyncio.Semaphore(_MOST_WAITING)

    async def ask(questions: list[Clip]) -> None:
        if down := await asker.try_asking(questions, write):
            async with room:
                places.release()
                await asker.wait_out(down, questions, write)
        else:
            places.release()

    async with asyncio.TaskGroup() as tasks:
        while await places.acquire() and (questions := await take()):
            tasks.create_task(ask(questions))


async def caption_all(
    runner: Runner, job: CaptionJob, groups: Iterable[list[Clip]], write: Write
) -> None:
    """Give `write` the result for each clip, on this thread, as soon as it exists.

    Each of `groups` holds the questions about one piece. The stream may block, as it is
    read aside, and only when an engine has room. A clip with a `fault` gets its line
    without a request. The engines start at once, and are stopped if the stream ends
    without needing them. What it raises is raised after the results that are under way.

    Raises:
        CaptionError: Only for what is not a clip's fault.

    """
    failures = list[Exception]()

    async def take_next() -> list[Clip] | None:
        try:
            return await anext(stream, None)
        except Exception as error:
            failures.append(error)
            return None

    async def take() -> list[Clip] | None:
        return await (ahead.pop() if ahead else take_next())

    async def run() -> None:
        async with runner.connected(job) as asker:
            await _ask_all(asker, take, write)

    try:
        async with (
            aclosing(_askable(job, groups, write)) as stream,
            asyncio.TaskGroup() as tasks,
        ):
            ahead = [first := tasks.create_task(take_next())]
            running = tasks.create_task(run())
            if not await first:
                running.cancel()
    except ExceptionGroup as group:
        cause: Exception = group
        while isinstance(cause, ExceptionGroup):
            cause = cause.exceptions[0]
        failures.append(cause)
    if failures:
        raise failures[0]
