# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Learn each recording's length and cuts, once for a version, and list its pieces."""

import math
import random
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from vllm.entrypoints.launchers.video_defaults import Machine

from ..job.clip import Clip
from ..job.credentials import without_credentials
from ..job.file_version import FileVersion
from ..job.limits import roomy_limits
from ..job.media import media_of
from ..job.paths import tracks_in
from ..job.progress import say
from ..job.time_ranges import narrowed, piece_id
from ..storage.files import open_clip, why_unreadable
from ..storage.versions import Versions, is_local
from .shot_finder import ShotFinder
from .splitting import ShotSplitting, Splitting
from .survey_cache import Survey, SurveyCache

_READERS = 8
_LOOKAHEAD = 64
_PATIENCE_SECONDS = 180.0
_PAUSE_SECONDS = 2.0


def measure(clip: Clip, kinds: tuple[str, ...]) -> Survey:
    """A recording's duration, with no cuts. Raises `OSError` or `ValueError`."""
    from .durations import duration_of

    with open_clip(clip) as source:
        return duration_of(source, media_of(clip.path, kinds), tracks_in(clip.path)), []


def _pieces(clip: Clip, splitting: Splitting, survey: Survey) -> Iterator[Clip]:
    duration, cuts = survey
    start, end = clip.start or 0.0, round(min(clip.end or duration, duration), 3)
    if start >= end:
        yield replace(clip, fault=f"The recording ends at {duration:.3f} s")
        return
    for first, last in splitting.split(start, end, cuts):
        piece = narrowed(clip, round(first, 3), round(last, 3))
        yield replace(piece, id=piece_id(piece))


class _Surveyor:
    """Gives a recording's survey, from the cache if that is of its present version."""

    def __init__(
        self, kinds: tuple[str, ...], notes: Path, finder: ShotFinder | None
    ) -> None:
        self._kinds, self._finder = kinds, finder
        self._cache, self._versions = SurveyCache(notes), Versions()

    def _name(self, clip: Clip) -> str:
        media = media_of(clip.path, self._kinds)
        what = "cuts" if self._finder else "duration"
        return f"{media} {what} {without_credentials(clip.path, keep_apart=True)}"

    def _local(self, clip: Clip) -> tuple[str, FileVersion, Survey | None]:
        file = Clip(clip.id, clip.stored_in[0]) if clip.stored_in else clip
        version = self._versions.of(file)
        known = self._cache.latest(name := f"{self._name(clip)} {version.size}")
        if clip.stored_in:
            version = version._replace(size=clip.stored_in[2])
        return name, version, known[1] if known and known[0] == version.stamp else None

    def at_hand(self, clip: Clip) -> tuple[FileVersion, Survey] | None:
        """The survey of a local file that has one already, which needs no thread."""
        if is_local(clip):
            with suppress(OSError):
                _, version, survey = self._local(clip)
                return (version, survey) if survey else None
        return None

    def _take(self, clip: Clip) -> Survey:
        return self._finder.find(clip) if self._finder else measure(clip, self._kinds)

    def survey(self, clip: Clip) -> tuple[FileVersion | None, Survey]:
        """Raises `ValueError` or `OSError`: a `ConnectionError` if a host is down."""
        if is_local(clip):
            name, version, survey = self._local(clip)
            if survey is None:
                self._cache.note(name, version.stamp, survey := self._take(clip))
            return version, survey
        version = FileVersion.parse(clip.version) or self._versions.of(clip)
        known = self._cache.latest(name := self._name(clip))
        if known and known[0] == str(version):
            return version, known[1]
        try:
            # Cuts of no known version are trusted if the length is still the same.
            is_doubtful = known and not known[0] and self._finder
            if known and is_doubtful and measure(clip, self._kinds)[0] == known[1][0]:
                survey = known[1]
            else:
                survey = self._take(clip)
        except (OSError, ValueError):
            self._versions.of(clip)  # It raises if the host has gone down meanwhile.
            raise
        self._cache.note(name, str(version), survey)
        return version, survey

    def last_known(self, clip: Clip) -> tuple[FileVersion | None, Survey] | None:
        """For a URL that cannot be read now, and whose pieces may all be done."""
        known = None if is_local(clip) else self._cache.latest(self._name(clip))
        return known and (FileVersion.parse(known[0]), known[1])


_Surveyed = tuple[FileVersion | None, Survey] | Exception


def _surveyed(
    clips: Iterable[Clip], surveyor: _Surveyor, kinds: tuple[str, ...], pool: Executor
) -> Iterator[tuple[Clip, _Surveyed | None]]:
    """Each clip in its order, and its survey if it needs one, or why it has none."""
    ahead = deque[tuple[Clip, Future[Any] | _Surveyed | None]]()
    running: dict[str, Future[Any]] = {}

    def oldest() -> tuple[Clip, _Surveyed | None]:
        clip, outcome = ahead.popleft()
        if not isinstance(outcome, Future):
            return clip, outcome
        try:
            return clip, outcome.result()
        except (OSError, ValueError) as error:
            return clip, error.with_traceback(None)
        finally:
            if running.get(clip.path) is outcome:
                del running[clip.path]

    for clip in clips:
        if clip.fault or media_of(clip.path, kinds) == "image":
            ahead.append((clip, None))
        elif known := surveyor.at_hand(clip):
            ahead.append((clip, known))
        else:
            if clip.path not in running:
                running[clip.path] = pool.submit(surveyor.survey, clip)
            ahead.append((clip, running[clip.path]))
        if len(ahead) > _LOOKAHEAD:
            yield oldest()
    while ahead:
        yield oldest()


def in_pieces(
    clips: Iterable[Clip],
    splitting: Splitting,
    kinds: tuple[str, ...],
    notes: Path,
    count_one: Callable[[], object],
    waits: bool = True,
) -> Generator[Clip, None, None]:
    """Each recording's pieces. Photos stay whole, and `notes` keeps the surveys.

    Recordings whose host is down come last, and are tried for a while if it `waits`.
    """
    with ExitStack() as stack:
        finder = None
        if isinstance(splitting, ShotSplitting):
            finder = ShotFinder(Machine.detect().gpus, roomy_limits())
            stack.callback(finder.close)
        surveyor = _Surveyor(kinds, notes, finder)
        pool = ThreadPoolExecutor(max(_READERS, finder.size if finder else 0))
        stack.callback(pool.shutdown, wait=False, cancel_futures=True)
        deadline = math.inf if waits else 0
        while True:
            postponed, is_last = [], time.monotonic() > deadline
            for clip, outcome in _surveyed(clips, surveyor, kinds, pool):
                if isinstance(outcome, ConnectionError) and not is_last:
                    postponed.append(clip)
                    continue
                if isinstance(outcome, OSError):
                    outcome = surveyor.last_known(clip) or outcome
                if outcome is None:
                    yield clip
                elif isinstance(outcome, Exception):
                    yield replace(
                        clip, fault=f"Cannot split it: {why_unreadable(outcome)}"
                    )
                else:
                    version = None if outcome[0] is None else str(outcome[0])
                    clip = replace(clip, version=clip.version or version)
                    yield from _pieces(clip, splitting, outcome[1])
                count_one()
            if not postponed:
                return
            if deadline == math.inf:
                say(f"Waiting for hosts that are down. Recordings: {len(postponed)}")
                deadline = time.monotonic() + _PATIENCE_SECONDS
            time.sleep(_PAUSE_SECONDS)
            # Or a few files that always fail would keep a host's others from a try.
            clips = random.sample(postponed, len(postponed))
