# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Learn each recording's length and cuts, once, and list its pieces."""

import json
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from vllm.entrypoints.launchers.video_defaults import Machine

from ..job.clip import Clip
from ..job.credentials import without_credentials
from ..job.limits import roomy_limits
from ..job.media import media_of
from ..job.paths import local_file
from ..job.time_ranges import narrowed, piece_id
from ..storage.files import open_clip, why_unreadable
from .shot_finder import ShotFinder
from .splitting import ShotSplitting, Splitting

Survey = tuple[float, list[float]]
"""A recording's duration and its cuts, in seconds."""

_READERS = 8
_LOOKAHEAD = 64


class _SurveyCache:
    """The surveys of earlier runs, which may have taken hours. It only saves time."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.known: dict[str, Survey] = {}
        with suppress(OSError), path.open("rb") as file:
            for line in file:
                with suppress(ValueError, TypeError):
                    key, duration, cuts = json.loads(line)
                    self.known[key] = duration, cuts

    def note(self, key: str, survey: Survey) -> None:
        self.known[key] = survey
        with suppress(OSError):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._path.open("a") as file:
                # The break comes first, to end a line that a crash has torn.
                file.write(f"\n{json.dumps([key, *survey])}")


def _key(clip: Clip, what: str) -> str:
    version = ""
    with suppress(OSError, ValueError):
        if file := local_file(clip.stored_in[0] if clip.stored_in else clip.path):
            status = file.stat()
            version = f"{status.st_size} {status.st_mtime_ns}"
    return f"{what} {without_credentials(clip.path, keep_apart=True)} {version}"


def measure(clip: Clip, kinds: tuple[str, ...]) -> Survey:
    """A recording's duration, with no cuts. Raises `OSError` or `ValueError`."""
    from .durations import duration_of

    with open_clip(clip) as source:
        return duration_of(source, media_of(clip.path, kinds)), []


def _pieces(clip: Clip, splitting: Splitting, survey: Survey) -> Iterator[Clip]:
    duration, cuts = survey
    start, end = clip.start or 0.0, round(min(clip.end or duration, duration), 3)
    if start >= end:
        yield replace(clip, fault=f"The recording ends at {duration:.3f} s")
        return
    for first, last in splitting.split(start, end, cuts):
        piece = narrowed(clip, round(first, 3), round(last, 3))
        yield replace(piece, id=piece_id(piece))


def in_pieces(
    clips: Iterable[Clip],
    splitting: Splitting,
    kinds: tuple[str, ...],
    notes: Path,
    count_one: Callable[[], object],
) -> Generator[Clip, None, None]:
    """Each recording's pieces. Photos stay whole, and `notes` keeps the surveys."""
    cache, ahead = _SurveyCache(notes), deque[tuple[Clip, str | None]]()
    running: dict[str, Future[Survey]] = {}

    def oldest() -> Iterator[Clip]:
        clip, key = ahead.popleft()
        if key is None:
            return iter([clip])
        if key not in cache.known:
            try:
                cache.note(key, running[key].result())
            except (OSError, ValueError) as error:
                fault = f"Cannot split it: {why_unreadable(error)}"
                return iter([replace(clip, fault=fault)])
            del running[key]
        return _pieces(clip, splitting, cache.known[key])

    with ExitStack() as stack:
        what, size = "duration", _READERS
        survey: Callable[[Clip], Survey] = partial(measure, kinds=kinds)
        if isinstance(splitting, ShotSplitting):
            finder = ShotFinder(Machine.detect().gpus, roomy_limits())
            what, size, survey = "cuts", finder.size, finder.find
            stack.callback(finder.close)
        pool = ThreadPoolExecutor(size)
        stack.callback(pool.shutdown, wait=False, cancel_futures=True)
        for clip in clips:
            media, key = media_of(clip.path, kinds), None
            if not clip.fault and media != "image":
                key = _key(clip, f"{media} {what}")
                if key not in cache.known and key not in running:
                    running[key] = pool.submit(survey, clip)
            ahead.append((clip, key))
            if len(ahead) > _LOOKAHEAD:
                yield from oldest()
                count_one()
        while ahead:
            yield from oldest()
            count_one()
