# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The stage that turns recordings into their pieces, each as soon as it is known."""

import math
import random
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from itertools import chain, islice, takewhile
from pathlib import Path
from weakref import WeakValueDictionary

from msgspec.structs import replace

from vllm.entrypoints.launchers.video_defaults import Machine

from ..job.clip import BATCH, Clip
from ..job.flow import Merged
from ..job.limits import roomy_limits
from ..job.media import media_of
from ..job.progress import say
from ..job.time_ranges import narrowed, piece_id
from ..storage.files import why_unreadable
from .shot_finder import ShotFinder
from .splitting import ShotSplitting, Splitting, Stretch
from .survey import Finding, Surveyor

_READERS = 8
_BATCHES_AHEAD = 16
_PATIENCE_SECONDS = 180.0
_PAUSE_SECONDS = 2.0


@dataclass
class _Recording:
    """What the rows that are being split at one time share, if they name one file."""

    lock: threading.Lock = field(default_factory=threading.Lock)
    outcome: Finding | Exception | None = None


def _stretches(
    splitting: Splitting, start: float, end: float, found: Finding
) -> Iterable[Stretch]:
    """Until all cuts are known, only those before the last cut that ends a piece."""
    stretches = splitting.split(start, end, found.cuts)
    if found.has_all_cuts:
        return stretches
    listed, cuts = list(stretches), set(found.cuts)
    sure = max((last for _, last in listed if last in cuts), default=start)
    return [stretch for stretch in listed if stretch[1] <= sure]


class Splitter:
    """Splits several recordings at once, so that a slow one holds up no others."""

    def __init__(
        self,
        splitting: Splitting,
        kinds: tuple[str, ...],
        notes: Path | None,
        most_decoders: int | None,
    ) -> None:
        """`notes` keeps lengths and cuts for later runs."""
        self._splitting, self._kinds, self._finder = splitting, kinds, None
        if isinstance(splitting, ShotSplitting):
            gpus = Machine.detect().gpus
            self._finder = ShotFinder(gpus, roomy_limits(), most_decoders)
        self._surveyor = Surveyor(kinds, notes, self._finder)
        self._recordings = WeakValueDictionary[str, _Recording]()
        self._is_closed = threading.Event()

    def close(self) -> None:
        self._is_closed.set()
        if self._finder:
            self._finder.close()

    def _findings(self, clip: Clip, recording: _Recording) -> Iterator[Finding]:
        with recording.lock:
            if recording.outcome is None:
                try:
                    for found in self._surveyor.survey(clip):
                        if not found.has_all_cuts:
                            yield found
                    recording.outcome = found
                except (OSError, ValueError) as error:
                    recording.outcome = error.with_traceback(None)
        if isinstance(recording.outcome, Exception):
            raise recording.outcome
        yield recording.outcome

    def _pieces(self, rest: Clip, found: Finding) -> Iterator[list[Clip]]:
        """The pieces that are sure. `rest` is narrowed to what lies behind them."""
        duration = found.duration
        start, end = rest.start or 0.0, round(min(rest.end or duration, duration), 3)
        if found.version is not None:
            rest.version = rest.version or str(found.version)
        if start >= end:
            if found.has_all_cuts:
                yield [replace(rest, fault=f"The recording ends at {duration:.3f} s")]
            return
        stretches = iter(_stretches(self._splitting, start, end, found))
        while some := list(islice(stretches, BATCH)):
            pieces = [narrowed(rest, round(a, 3), round(b, 3)) for a, b in some]
            for piece in pieces:
                piece.id = piece_id(piece)
            yield pieces
            if not found.has_all_cuts:
                rest.start, rest.source_id = some[-1][1], pieces[0].source_id

    def _split(
        self, clip: Clip, recording: _Recording, postponed: list[Clip] | None
    ) -> Iterator[list[Clip]]:
        """An empty list follows its last piece."""
        rest = replace(clip)
        try:
            if clip.fault or media_of(clip.path, self._kinds) == "image":
                yield [clip]
            else:
                for found in self._findings(clip, recording):
                    yield from self._pieces(rest, found)
        except (OSError, ValueError) as error:
            if isinstance(error, ConnectionError) and postponed is not None:
                postponed.append(rest)
                return
            if isinstance(error, OSError) and (old := self._surveyor.last_known(clip)):
                yield from self._pieces(rest, old)
            else:
                yield [replace(clip, fault=f"Cannot split it: {why_unreadable(error)}")]
        yield []

    def _round(
        self, clips: Iterable[Clip], postponed: list[Clip] | None
    ) -> Merged[list[Clip]]:
        shared = self._recordings.setdefault
        streams = (
            self._split(clip, shared(clip.path, _Recording()), postponed)
            for clip in takewhile(lambda _: not self._is_closed.is_set(), clips)
        )
        width = max(_READERS, self._finder.size if self._finder else 0)
        return Merged(streams, width, _BATCHES_AHEAD)

    def pieces(
        self,
        clips: Iterable[Clip],
        count_one: Callable[[], object] = lambda: None,
        waits: bool = True,
    ) -> Iterator[Clip]:
        """Each recording's pieces. Photos stay whole. `count_one` counts the inputs.

        Those whose host is down come last, and are tried for a while if it `waits`.
        """

        def batches() -> Iterator[list[Clip]]:
            left, deadline = clips, math.inf if waits else 0
            while True:
                postponed = None if time.monotonic() > deadline else list[Clip]()
                with closing(self._round(left, postponed)) as merged:
                    for batch in merged:
                        yield batch
                        if not batch:
                            count_one()
                if not postponed:
                    return
                if deadline == math.inf:
                    say(
                        f"Waiting for hosts that are down. Recordings: {len(postponed)}"
                    )
                    deadline = time.monotonic() + _PATIENCE_SECONDS
                if self._is_closed.wait(_PAUSE_SECONDS):
                    return
                self._recordings.clear()
                # Or a few files that always fail would keep a host's others from a try.
                left = random.sample(postponed, len(postponed))

        return chain.from_iterable(batches())
