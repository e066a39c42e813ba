# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Find, among all the pieces of an output, the one that a new piece repeats.

The fingerprints lie in a temporary SQLite file. Its R*Tree gives the few pieces of
about the same length and light, and only those are compared in full.
"""

import asyncio
import sqlite3
from collections.abc import Iterable, Iterator
from itertools import chain

from vllm.utils.video_fingerprint import LIGHT_SHIFT, Fingerprint

from ..job import CaptionError
from ..job.skips import Match, Piece

# Another container or frame rate moves a clip's end by a frame or two.
_SECONDS_APART = 0.21
_LEVELS_APART = LIGHT_SHIFT + 1.5
# All windows of a still camera are near each other, and only the nearest are compared.
_MOST_COMPARED = 32

_AXES = ("seconds", "a", "b", "c", "d")
_TABLES = f"""
    PRAGMA journal_mode = OFF;
    CREATE TABLE pieces (number INTEGER PRIMARY KEY, id BLOB UNIQUE, duration, text);
    CREATE VIRTUAL TABLE places USING rtree(
        number, {", ".join(f"{axis}0, {axis}1" for axis in _AXES)}
    );
"""
_AWAY = " + ".join(f"abs({x}0 - :{x})" for x in _AXES)
_NEAR = " AND ".join(
    f"{x}1 >= :{x} - :{x}_by AND {x}0 <= :{x} + :{x}_by" for x in _AXES
)
_NEAREST = f"""
    SELECT id, text FROM pieces JOIN (
        SELECT number, {_AWAY} AS away FROM places WHERE {_NEAR}
        ORDER BY away LIMIT {_MOST_COMPARED}
    ) USING (number) ORDER BY away, number
"""


def _views(text: str) -> list[Fingerprint]:
    """None at all if one of them is unreadable."""
    read = [Fingerprint.from_text(word) for word in text.split()]
    views = [view for view in read if view is not None]
    return views if len(views) == len(read) else []


def _key(id_: str) -> bytes:
    return id_.encode(errors="surrogatepass")


def _id(key: bytes) -> str:
    return key.decode(errors="surrogatepass")


class OriginalStore:
    """`Originals`, which explains the coroutines. One event loop must run them all."""

    def __init__(self, threshold: float) -> None:
        self._threshold = threshold
        self._unsettled: dict[str, asyncio.Event] = {}
        self._db = sqlite3.connect("", check_same_thread=False)
        self._db.executescript(_TABLES)

    def _run(self, statement: str, values: tuple | dict = ()) -> sqlite3.Cursor:
        try:
            return self._db.execute(statement, values)
        except sqlite3.OperationalError as error:
            raise CaptionError(
                f"Cannot keep the fingerprints in the temporary folder: {error}"
            ) from None

    def _number(self, id_: str) -> int | None:
        row = self._run("SELECT number FROM pieces WHERE id = ?", (_key(id_),))
        return next((number for (number,) in row), None)

    def _insert(self, piece: Piece, first: Fingerprint) -> None:
        row = _key(piece.id), piece.duration, piece.fingerprint
        number = self._run("INSERT INTO pieces VALUES (NULL, ?, ?, ?)", row).lastrowid
        box = chain.from_iterable((x, x) for x in (piece.duration, *first.quarters()))
        self._run(
            f"INSERT INTO places VALUES (?{', ?, ?' * len(_AXES)})", (number, *box)
        )

    def add(self, pieces: Iterable[Piece]) -> None:
        """For pieces that have a caption already."""
        for piece in pieces:
            if self._number(piece.id) is None and (views := _views(piece.fingerprint)):
                self._insert(piece, views[0])

    def pieces(self) -> Iterator[Piece]:
        for key, *rest in self._run("SELECT id, duration, text FROM pieces"):
            yield Piece(_id(key), *rest)

    def _match(self, duration: float, views: list[Fingerprint]) -> Match | None:
        place = dict(zip(_AXES, (duration, *views[0].quarters())))
        place |= {f"{axis}_by": _LEVELS_APART for axis in _AXES}
        for key, text in self._run(_NEAREST, place | {"seconds_by": _SECONDS_APART}):
            if len(others := _views(text)) == len(views):
                difference = max(map(Fingerprint.difference, views, others))
                if difference < self._threshold:
                    return Match(_id(key), difference)
        return None

    async def claim(self, piece: Piece) -> Match | None:
        # A piece that is asked about again is not its own duplicate.
        if self._number(piece.id) is None and (views := _views(piece.fingerprint)):
            if match := self._match(piece.duration, views):
                return match
            self._insert(piece, views[0])
            self._unsettled[piece.id] = asyncio.Event()
        return None

    async def settle(self, id_: str, is_captioned: bool) -> None:
        if settled := self._unsettled.pop(id_, None):
            if not is_captioned:
                number = (self._number(id_),)
                self._run("DELETE FROM pieces WHERE number = ?", number)
                self._run("DELETE FROM places WHERE number = ?", number)
            settled.set()

    async def is_captioned(self, id_: str) -> bool:
        while settled := self._unsettled.get(id_):
            await settled.wait()
        return self._number(id_) is not None
