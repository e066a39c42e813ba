# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""`vllm caption` for a program that keeps its own lists and results."""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from .inputs.columns import ColumnChoices
from .inputs.locator import Locator
from .inputs.manifests import ManifestReader
from .inputs.tables import object_blocks
from .job.clip import Clip
from .job.credentials import known_without_credentials
from .job.media import SUFFIXES
from .job.record import Record
from .job.spec import SUMMARY_PROMPT, CaptionJob, make_job
from .live.inputs import sort_out
from .live.session import LiveOptions, live_results
from .pieces.shot_finder import decoders_within
from .pieces.splitter import Splitter
from .pieces.splitting import make_splitting
from .requests.questions import (
    columns_asked_for,
    parse_questions,
    questions_about,
)
from .runners.background import results_of
from .runners.dispatch import Runner
from .runners.engines import make_runner, temporary_log
from .runners.in_flight import InFlight
from .runners.speech_engines import leaving_room, speech_runner
from .runners.transcribing import TranscribingRunner
from .summaries.rounds import SummarizingRunner
from .summaries.stage import Summaries

Row = str | os.PathLike[str] | list[str | os.PathLike[str]] | Mapping[str, Any]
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
    window: float | None = None,
    stride: float | None = None,
    split: str | None = None,
    min_seconds: float | None = None,
    max_seconds: float | None = None,
    follow: bool = False,
    max_delay: float | None = None,
    insecure_cameras: bool = False,
    transcribe: str | None = None,
    transcribe_language: str | None = None,
    transcribe_options: Mapping[str, Any] | None = None,
    transcribe_server: str | None = None,
    transcribe_api_key: str | None = None,
    summarize: bool = False,
    summary_prompt: str | None = None,
    **settings: Any,
) -> Iterator[Record]:
    """Yield a record for each row, or each of its questions, as they are answered.

    See docs/features/captioning_python.md. `settings` are `json_schema`,
    `system_prompt`, `temperature`, `fps`, `num_frames`, `extra_body`, `measure` and
    `skip`.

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
    if transcribe_options and (transcribe_server or not transcribe):
        raise ValueError("transcribe_options are for the engine that transcribe starts")
    if summary_prompt and not summarize:
        raise ValueError("summary_prompt needs summarize")
    asked = parse_questions(dict(questions), Path()) if questions else {}
    limits = InFlight(None, _BYTES_IN_FLIGHT, len(asked) > 1)
    options = dict(engine_options or {})
    splitting = make_splitting(window, stride, split, min_seconds, max_seconds, [media])
    job = make_job(
        prompt=prompt,
        questions=asked,
        media=(media,),
        max_tokens=max_tokens,
        engine_options=options,
        preset=preset,
        split=None if splitting is None else str(splitting),
        speech_model=transcribe or transcribe_server,
        language=transcribe_language,
        summary_prompt=(summary_prompt or SUMMARY_PROMPT) if summarize else None,
        **settings,
    )

    def answers() -> Iterator[Record]:
        log = temporary_log()
        # Reaching a server needs an event loop, and this thread may have its own.
        with ThreadPoolExecutor(1) as aside:
            speech = aside.submit(
                speech_runner,
                transcribe,
                dict(transcribe_options or {}),
                transcribe_server,
                transcribe_api_key,
                log.with_suffix(".speech.log"),
                beside=None if server else options,
            ).result()
            where = (
                log,
                leaving_room(options, speech),
                model,
                server,
                api_key,
                send_paths,
            )
            runner: Runner = aside.submit(make_runner, limits, *where).result()
        named = job.with_model(runner.model).with_speech(
            speech.model if speech else None
        )
        runner = SummarizingRunner(runner) if summarize else runner
        runner = TranscribingRunner(runner, speech) if speech else runner
        with ExitStack() as stack:
            given = _clips(rows, job, prompt is not None)
            clips = sort_out(given, bool(window), follow, isinstance(rows, Collection))
            if isinstance(clips, list):
                live = LiveOptions(
                    splitting, follow, max_delay, ["*"], is_insecure=insecure_cameras
                )
                yield from live_results(clips, live, named, runner)
                return
            if splitting:
                decoders = decoders_within(runner.spare_gpu_bytes()) if split else None
                splitter = Splitter(splitting, job.media, None, decoders)
                clips = stack.enter_context(closing(splitter)).pieces(clips)
            groups = (questions_about(clip, job, ["*"]) for clip in clips)
            if summarize:
                yield from Summaries(named, stack).results(runner, named, groups)
            else:
                yield from results_of(runner, named, groups)

    return answers()


def _plain(cell: Any) -> Any:
    """A cell as a manifest would hold it. pandas gives its lists as arrays."""
    cell = cell.tolist() if isinstance(cell, np.ndarray) else cell
    if isinstance(cell, dict):
        return {name: _plain(item) for name, item in cell.items()}
    if isinstance(cell, list | tuple):
        return list(map(_plain, cell))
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
    return map(known_without_credentials, chain.from_iterable(batches))
