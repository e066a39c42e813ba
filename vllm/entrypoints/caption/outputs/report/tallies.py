# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""What a report says about all of an output, gathered in one pass and little memory."""

import hashlib
import heapq
import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ...job.record import Record

Label = tuple[str, str]
"""A field's name, and a value of it."""

_MOST_FIELDS, _MOST_VALUES = 200, 5000
_MOST_PIECES = 20_000


def _flattened(name: str, value: Any) -> Iterator[Label]:
    if isinstance(value, dict):
        for key, part in value.items():
            yield from _flattened(f"{name}.{key}", part)
    elif isinstance(value, list):
        for item in value:
            yield from _flattened(name, item)
    else:
        yield name, value if isinstance(value, str) else json.dumps(value)


def labels_of(record: Record) -> list[Label]:
    """What a line is counted under, each once. A list gives a label for each item."""
    result = "cut short" if record.finish_reason == "length" else "captioned"
    labels = [("Result", result if record.caption else "failed")]
    if record.question is not None:
        labels.append(("Question", record.question))
    if record.labels is not None:
        labels += _flattened(record.question or "labels", record.labels)
    return list(dict.fromkeys(labels))


class LabelCounts:
    def __init__(self, most_examples: int) -> None:
        self._most_examples = most_examples
        self.counts: dict[str, Counter[str]] = {}
        """By field. It is empty for one with too many values, such as free text."""
        self.has_more_fields = False
        self.examples: dict[Label, Record] = {}
        """For the first few values of each field, the first line that has it."""

    def add(self, record: Record) -> None:
        for label in labels_of(record):
            field, value = label
            if (counts := self.counts.get(field)) is None:
                if len(self.counts) == _MOST_FIELDS:
                    self.has_more_fields = True
                    continue
                counts = self.counts[field] = Counter()
            elif not counts:
                continue
            counts[value] += 1
            if counts[value] == 1 and len(counts) <= self._most_examples:
                self.examples[label] = record
            if len(counts) > _MOST_VALUES:
                counts.clear()


@dataclass(frozen=True)
class Recording:
    path: str
    pieces: list[Record]
    """In the order of their starts."""

    @property
    def end(self) -> float:
        return max(map(end_of, self.pieces))

    @property
    def lanes(self) -> list[tuple[str | None, list[Record]]]:
        """For each question, as many as keep overlapping pieces from hiding another."""
        lanes: dict[str | None, list[list[Record]]] = {}
        for piece in self.pieces:
            own = lanes.setdefault(piece.question, [])
            free = (lane for lane in own if end_of(lane[-1]) <= (piece.start or 0))
            if (lane := next(free, None)) is None:
                own.append(lane := [])
            lane.append(piece)
        return [(question, lane) for question, own in lanes.items() for lane in own]


def end_of(piece: Record) -> float:
    return piece.end or (piece.start or 0) + (piece.duration or 0)


class Recordings:
    """All the pieces of as many random recordings as a page can hold."""

    def __init__(self) -> None:
        self._pieces: dict[int, list[Record]] = {}
        """By lot. The lowest lots are the first to go."""
        self._lots: list[int] = []
        self._count, self._last_dropped = 0, -1

    @property
    def are_all(self) -> bool:
        return self._last_dropped < 0

    def add(self, record: Record) -> None:
        if record.start is None:
            return
        name = record.recording.encode(errors="replace")
        lot = int.from_bytes(hashlib.blake2s(name, digest_size=8).digest())
        if lot <= self._last_dropped:
            return
        if lot not in self._pieces:
            heapq.heappush(self._lots, lot)
        self._pieces.setdefault(lot, []).append(record)
        self._count += 1
        while self._count > _MOST_PIECES and len(self._lots) > 1:
            self._last_dropped = heapq.heappop(self._lots)
            self._count -= len(self._pieces.pop(self._last_dropped))

    def in_several_pieces(self) -> list[Recording]:
        found = (
            Recording(pieces[0].path, sorted(pieces, key=lambda p: (p.start, p.id)))
            for pieces in self._pieces.values()
            if len({(piece.start, piece.end) for piece in pieces}) > 1
        )
        return sorted(found, key=lambda recording: recording.path)
