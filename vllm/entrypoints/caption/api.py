# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""`vllm caption` for a program that keeps its own lists and results."""

import asyncio
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager, suppress
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

from .inputs.columns import ColumnChoices
from .inputs.locator import Locator
from .inputs.manifests import ManifestReader
from .inputs.tables import object_blocks
from .job.clip import Clip
from .job.credentials import known_without_credentials
from .job.media import SUFFIXES
from .job.record import Record
from .job.spec import CaptionJob, make_job
from .requests.questions import (
    by_clip,
    columns_asked_for,
    parse_questions,
    with_prompts,
)
from .runners.client import Client
from .runners.engines import LocalRunner, ServerRunner, make_runner, temporary_log
from .runners.in_flight import InFlight

Row = str | os.PathLike[str] | Mapping[str, Any]
_BYTES_IN_FLIGHT = 2 << 30


def caption(
    rows: Iterable[Row],
    *,
    prompt: str | None = None,
    questions: Mapping[str, Any] | None = None,
    media: str = "video",
    max_tokens: int = 256,
    model: str | None = None,
    engine_options: Mapping[str, Any] | None = None,
    server: str | None = None,
    api_key: str | None = None,
    send_paths: bool = False,
    preset: str | None = None,
    **settings: Any,
) -> Iterator[Record]:
    """Yield a record for each row, or each of its questions, as they are answered.

    See docs/features/captioning_python.md. `settings` are `json_schema`,
    `system_prompt`, `temperature`, `fps`, `num_frames` and `extra_body`.

    Raises:
        CaptionError: If no row can be answered. A bad row gets a record with `error`.

    """
    if isinstance(rows, str | os.PathLike | Mapping):
        raise TypeError("rows must be a list of rows, and not one row")
    if media not in SUFFIXES:
        raise ValueError(f"media must be one of {', '.join(SUFFIXES)}")
    if questions and prompt:
        raise ValueError("Give either prompt or questions")
    if server and (engine_options or preset):
        name = "engine_options" if engine_options else "preset"
        raise ValueError(f"{name} cannot change a running server")
    asked = parse_questions(dict(questions), Path()) if questions else {}
    limits = InFlight(None, _BYTES_IN_FLIGHT, len(asked) > 1)
    options = dict(engine_options or {})
    job = make_job(
        prompt=prompt,
        questions=asked,
        media=(media,),
        max_tokens=max_tokens,
        engine_options=options,
        preset=preset,
        **settings,
    )

    def start() -> tuple[LocalRunner | ServerRunner, CaptionJob]:
        log = temporary_log()
        runner = make_runner(limits, log, options, model, server, api_key, send_paths)
        return runner, job.with_model(runner.model)

    clips = _clips(rows, job, prompt is not None)
    return _answers(by_clip(clips), start)


def _plain(cell: Any) -> Any:
    return os.fspath(cell) if isinstance(cell, os.PathLike) else cell


def _clips(rows: Iterable[Row], job: CaptionJob, has_prompt: bool) -> Iterator[Clip]:
    choices = ColumnChoices(
        media=job.media,
        has_prompt=has_prompt,
        has_questions=bool(job.questions),
        keep=("*",),
        quoted=tuple(columns_asked_for(job)),
    )
    objects = (row if isinstance(row, Mapping) else {"path": row} for row in rows)
    blocks = chain.from_iterable(
        object_blocks([number], [{name: _plain(cell) for name, cell in row.items()}])
        for number, row in enumerate(objects, 1)
    )
    batches = ManifestReader(choices).clips(blocks, Locator(Path()), "row")
    clips = map(known_without_credentials, chain.from_iterable(batches))
    return with_prompts(clips, job, choices.keep) if job.questions else clips


_Start = Callable[[], tuple[LocalRunner | ServerRunner, CaptionJob]]
_Ask = Callable[[list[Clip]], Future[list[Record]]]


async def _ask(client: Client, job: CaptionJob, questions: list[Clip]) -> list[Record]:
    records = [Record.of(job, c, error=c.fault) for c in questions if c.fault]
    if askable := [clip for clip in questions if not clip.fault]:
        await client.ask(askable, records.append)
    return records


@contextmanager
def _in_background(start: _Start) -> Iterator[tuple[_Ask, Client]]:
    """The client, on a thread of its own, since the caller's may have an event loop."""
    running = Future[tuple[asyncio.AbstractEventLoop, asyncio.Task[Any]]]()
    ready = Future[tuple[Client, CaptionJob]]()

    async def serve() -> None:
        own = asyncio.current_task()
        assert own is not None
        running.set_result((asyncio.get_running_loop(), own))
        try:
            runner, job = await asyncio.to_thread(start)
            async with runner.connected(job) as client:
                ready.set_result((client, job))
                await asyncio.Event().wait()
        except asyncio.CancelledError:
            pass
        except Exception as error:
            ready.set_exception(error)

    thread = threading.Thread(target=asyncio.run, args=[serve()], daemon=True)
    thread.start()
    loop, task = running.result()
    try:
        client, job = ready.result()
        submit = partial(asyncio.run_coroutine_threadsafe, loop=loop)
        yield lambda questions: submit(_ask(client, job, questions)), client
    finally:
        with suppress(RuntimeError):  # It has ended already if it could not start.
            loop.call_soon_threadsafe(task.cancel)
        thread.join()


def _answers(groups: Iterator[list[Clip]], start: _Start) -> Iterator[Record]:
    if (first := next(groups, None)) is None:
        return
    groups = chain([first], groups)
    with _in_background(start) as (ask, client):
        asked: set[Future[list[Record]]] = set()
        try:
            while True:
                for questions in islice(groups, max(0, client.room - len(asked))):
                    asked.add(ask(questions))
                if not asked:
                    return
                # Room also comes when a clip begins to wait for its host.
                for answer in wait(asked, 0.5, FIRST_COMPLETED).done:
                    asked.remove(answer)
                    yield from answer.result()
        finally:
            for answer in asked:
                answer.cancel()
