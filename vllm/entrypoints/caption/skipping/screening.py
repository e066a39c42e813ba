# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Keep worthless and repeated pieces from the model, and give each its line.

The server decodes a piece, tells its measures and waits. The first piece of its kind
goes on, and is an original. A duplicate's lines are held until its original has a
caption. If that fails, one of its duplicates is sent again in its place.
"""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import aiohttp

from ..job.clip import Clip
from ..job.record import Record
from ..job.skips import DUPLICATE, Match, Originals, Piece, Skips, line_id, piece_id
from ..job.spec import CaptionJob
from ..requests.chat import Upload
from ..requests.replies import facts_of, read_videos
from .gate import Gate, Post, Reply
from .originals import OriginalStore

Write = Callable[[Record], None]
_Delay = TypeVar("_Delay")


class Skipped(Exception):
    """The model is not asked. `outcome` has the fields of the line."""

    def __init__(self, outcome: dict[str, Any]) -> None:
        super().__init__(outcome["error"])
        self.outcome = outcome


@dataclass
class Repeat:
    """A duplicate whose original may yet fail."""

    piece: Piece
    match: Match
    records: list[Record]


def _as_duplicate(record: Record, match: Match) -> Record:
    return replace(
        record,
        duplicate_of=line_id(match.original, record.question),
        facts=(record.facts or {}) | {"difference": match.difference},
    )


class Screen:
    """Judges one piece, by the first of its requests that the server decodes."""

    def __init__(
        self, job: CaptionJob, skips: Skips, originals: Originals | None, id_: str
    ) -> None:
        self._job, self._skips, self._originals, self._id = job, skips, originals, id_
        self._is_judged, self._outcome = False, dict[str, Any]()
        self.repeat: Repeat | None = None

    @asynccontextmanager
    async def posting(
        self, session: aiohttp.ClientSession, url: str
    ) -> AsyncIterator[Post]:
        """Its posts raise `Skipped`, and for later questions without a request."""
        gate = Gate(session, url)

        async def post(body: bytes | Upload) -> tuple[Reply, bytes]:
            if self._outcome or not (answer := await gate.post(body, self._may_go)):
                raise Skipped(self._outcome)
            return answer

        try:
            yield post
        finally:
            await gate.close()

    async def _may_go(self, videos: list[dict[str, Any]]) -> bool:
        if self._is_judged:
            return True
        told = read_videos(self._job, videos)
        fingerprint = told.pop("fingerprint", None)
        verdict = self._skips.worthless([facts_of(video) for video in videos])
        if verdict is None and self._originals and fingerprint:
            piece = Piece(self._id, told["duration"] or 0, fingerprint)
            if match := await self._originals.claim(piece):
                self.repeat = Repeat(piece, match, [])
                verdict = {"skipped": DUPLICATE, "error": "Skipped as a duplicate"}
        self._is_judged, self._outcome = True, told | verdict if verdict else {}
        return verdict is None


class Screening:
    """One client's part in a job that skips."""

    def __init__(self, job: CaptionJob, skips: Skips) -> None:
        self._job, self._skips, self._originals = job, skips, job.originals
        if self._originals is None and DUPLICATE in skips.thresholds:
            self._originals = OriginalStore(skips.thresholds[DUPLICATE])

    async def try_asking(
        self,
        questions: list[Clip],
        write: Write,
        ask: Callable[[list[Clip], Write, Screen], Awaitable[_Delay | None]],
    ) -> _Delay | Repeat | None:
        """As `Client.try_asking`, through `ask`. A duplicate keeps its questions."""
        id_ = piece_id(questions[0].id, questions[0].question)
        screen = Screen(self._job, self._skips, self._originals, id_)
        asked, is_captioned = {clip.id: clip for clip in questions}, False

        def note(record: Record) -> None:
            nonlocal is_captioned
            if screen.repeat and record.skipped == DUPLICATE:
                screen.repeat.records.append(record)
            else:
                is_captioned |= record.error is None
                write(record)

        try:
            put_off = await ask(questions, note, screen)
        finally:
            if self._originals:
                await self._originals.settle(id_, is_captioned)
        if screen.repeat:
            questions[:0] = [asked[record.id] for record in screen.repeat.records]
        return put_off or screen.repeat

    async def wait_out(self, repeat: Repeat, write: Write) -> bool:
        """Write its lines, or return False if it has to be the original itself."""
        assert self._originals is not None
        match: Match | None = repeat.match
        while match is not None:
            if await self._originals.is_captioned(match.original):
                for record in repeat.records:
                    write(_as_duplicate(record, match))
                return True
            match = await self._originals.claim(repeat.piece)
        return False
