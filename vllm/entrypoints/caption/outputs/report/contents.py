# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The pieces as the page's script reads them: JSON, in blocks that may be packed."""

import gzip
import json
from collections.abc import Callable, Iterator
from typing import Any

import msgspec
import pybase64 as base64

from ...job.causes import EMPTY_ANSWER
from ...job.clip import Clip
from ...job.paths import local_file
from ...job.record import Record
from .counts import flattened, outcome_of
from .grouping import Piece, piece_id, span_of

Locate = Callable[[Record], Clip | None]
"""Gives the input that tells where a line's file is now, if there is one."""

_BLOCK_PIECES = 2000
_MOST_PLAIN_BYTES = 100_000


def as_json(value: Any) -> str:
    """JSON that cannot end the element that it stands in, whatever text it holds."""
    try:
        text = msgspec.json.encode(value)
    except UnicodeEncodeError:
        mended = json.dumps(value, ensure_ascii=False).encode(errors="replace")
        text = msgspec.json.encode(json.loads(mended))
    return text.decode().replace("<", "\\u003c")


def packed(value: Any) -> str:
    """A JSON object, which is gzipped and in base64 if it is large."""
    if len(text := as_json(value)) <= _MOST_PLAIN_BYTES:
        return text
    return base64.b64encode(gzip.compress(text.encode(), 4, mtime=0)).decode()


def _known(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _pairs(value: Any) -> list[tuple[str, str]] | None:
    """As text, since JavaScript would round long numbers and reorder some keys."""
    return None if value is None else list(flattened(value))


def _views(line: Record) -> list[tuple[str, str, float]] | None:
    """Each camera's name and path, and how much later the piece lies in that file."""
    offsets = line.view_offsets or {}
    views = [(n, path, offsets.get(n, 0)) for n, path in (line.views or {}).items()]
    return views or None


class Contents:
    """Collects the pieces that the page holds."""

    def __init__(self, locate: Locate) -> None:
        self.pieces = self.lines = 0
        self._locate, self._blocks = locate, list[str]()
        self._waiting: list[dict[str, Any]] = []
        self._requests: dict[tuple[str, str, str | None], int] = {}
        """The different things that the waiting pieces were asked, with numbers."""
        self._last_recording: bytes | None = None

    def add(self, piece: Piece, marks: list[int]) -> int:
        """Returns its number on the page."""
        main, lines = piece.main, piece.lines
        is_first = piece.recording != self._last_recording
        self._last_recording = piece.recording
        warnings = (w.get("message") for line in lines for w in line.warnings or ())
        times = main.timestamps
        self._waiting.append(
            _known(
                id=piece_id(main),
                recording=self._recording(main) if is_first else None,
                marks=marks,
                answers=list(map(self._answer, lines)),
                summarizes=main.summarizes,
                span=span_of(main),
                duration=main.duration if main.start is None else None,
                saw=(len(times), times[0], times[-1]) if times else None,
                decoder=main.decoder,
                duplicateOf=main.duplicate_of,
                facts=_pairs(main.facts),
                columns=_pairs(main.columns),
                views=_views(main),
                otherTracks=len(main.other_tracks or ()) or None,
                transcript=next((x.transcript for x in lines if x.transcript), None),
                warnings=list(dict.fromkeys(warnings)) or None,
            )
        )
        if len(self._waiting) == _BLOCK_PIECES:
            self._pack()
        self.pieces += 1
        self.lines += len(lines)
        return self.pieces - 1

    def blocks(self) -> Iterator[str]:
        """Give them up, one by one."""
        self._pack()
        while self._blocks:
            yield self._blocks.pop(0)

    def _pack(self) -> None:
        block = {"requests": list(self._requests), "pieces": self._waiting}
        self._blocks.append(packed(block))
        self._waiting, self._requests = [], {}

    def _recording(self, line: Record) -> dict[str, Any]:
        now = None
        # Only a local file's new place is kept: an input's URL may hold credentials.
        if (clip := self._locate(line)) and clip.path != line.path:
            now = clip.path if local_file(clip.path) else None
        return _known(path=line.path, now=now, camera=line.camera, media=line.media)

    def _answer(self, line: Record) -> dict[str, Any]:
        request = line.model, line.prompt, line.system_prompt
        is_answered, labels = outcome_of(line) == "captioned", _pairs(line.labels)
        tokens = line.prompt_tokens, line.completion_tokens
        return _known(
            question=line.question,
            request=self._requests.setdefault(request, len(self._requests)),
            text=line.caption if is_answered and labels is None else None,
            labels=labels,
            error=None if is_answered else line.error or EMPTY_ANSWER,
            skipped=line.skipped,
            isCut=(is_answered and line.finish_reason == "length") or None,
            tokens=tokens if line.prompt_tokens else None,
        )
