# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""`vllm caption` for a program that keeps its own lists and results."""

import asyncio
import os
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

from .inputs.columns import ColumnChoices
from .inputs.locator import Locator
from .inputs.manifests import ManifestReader
from .inputs.tables import object_blocks
from .job import Clip, Job
from .ledger import known_without_credentials
from .media import SUFFIXES, default_prompt
from .questions import (
    by_clip,
    columns_asked_for,
    parse_questions,
    with_prompts,
    with_questions,
)
from .record import Record
from .runners import LocalRunner, ServerRunner
from .runners.client import Client, Limits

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
    limits = Limits(None, _BYTES_IN_FLIGHT, len(asked) > 1)
    text = prompt or default_prompt([media])
    plain = Job("", text, max_tokens, media=(media,), preset=preset, **settings)

    def start() -> tuple[LocalRunner | ServerRunner, Job]:
        runner: LocalRunner | ServerRunner
        if server:
            key = api_key or os.getenv("VLLM_API_KEY")
            runner = ServerRunner(server, key, model, limits, send_paths)
        else:
            given = dict(engine_options or {}) | ({"model": model} if model else {})
            log = Path(tempfile.gettempdir(), f"vllm-caption-{os.getpid()}.log")
            runner = LocalRunner(given, limits, log)
        return runner, with_questions(replace(plain, model=runner.model), asked)

    clips = _clips(rows, with_questions(plain, asked), prompt is not None)
    return _answers(by_clip(clips), start)


def _plain(cell: Any) -> Any:
    return os.fspath(cell) if isinstance(cell, os.PathLike) else cell


def _clips(rows: Iterable[Row], job: Job, has_prompt: bool) -> Iterator[Clip]:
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


_Start = Callable[[], tuple[LocalRunner | ServerRunner, Job]]
_Ask = Callable[[list[Clip]], Future[list[Record]]]


async def _ask(client: Client, job: Job, questions: list[Clip]) -> list[Record]:
    records = [Record.of(job, c, error=c.fault) for c in questions if c.fault]
    if sound := [clip for clip in questions if not clip.fault]:
        await client.ask_in_turn(sound, records.append)
    return records


@contextmanager
def _in_background(start: _Start) -> Iterator[tuple[_Ask, int]]:
    """The client, on a thread of its own, since the caller's may have an event loop."""
    running = Future[tuple[asyncio.AbstractEventLoop, asyncio.Task[Any]]]()
    ready = Future[tuple[Client, Job]]()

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
        yield lambda questions: submit(_ask(client, job, questions)), client.width
    finally:
        with suppress(RuntimeError):  # It has ended already if it could not start.
            loop.call_soon_threadsafe(task.cancel)
        thread.join()


def _answers(groups: Iterator[list[Clip]], start: _Start) -> Iterator[Record]:
    if (first := next(groups, None)) is None:
        return
    groups = chain([first], groups)
    with _in_background(start) as (ask, width):
        asked: set[Future[list[Record]]] = set()
        try:
            while True:
                for questions in islice(groups, 2 * width - len(asked)):
                    asked.add(ask(questions))
                if not asked:
                    return
                for answer in wait(asked, return_when=FIRST_COMPLETED).done:
                    asked.remove(answer)
                    yield from answer.result()
        finally:
            for answer in asked:
                answer.cancel()
