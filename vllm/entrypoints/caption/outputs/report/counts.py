# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""What a report says about all of an output: its results, reasons and labels."""

import json
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from ...job.causes import cause_of
from ...job.record import Record
from .grouping import Piece

Outcome = Literal["captioned", "failed", "skipped"]
Name = tuple[int, str]
"""A field's place on the page, and its name. Places keep the labels' names apart."""

_RESULT: Name = (0, "Result")
_FAILED: Name = (1, "Failed because")
_SKIPPED: Name = (2, "Skipped because")
_WARNINGS: Name = (3, "Warnings")
_CAMERA: Name = (4, "Camera")
_LABELS = 5
_SUMMARIES: Name = (6, "Summaries")

_MOST_FIELDS, _MOST_VALUES = 200, 20_000
# With more values than this, of which none repeats, a field is free text.
_FEW_VALUES = 20


def outcome_of(line: Record) -> Outcome:
    # Lines without settings are from when an empty answer was stored as a caption.
    if line.caption or (line.error is None and line.settings):
        return "captioned"
    return "skipped" if line.skipped else "failed"


def flattened(value: Any, name: str = "") -> Iterator[tuple[str, str]]:
    """The fields in some JSON, with names such as `a.b`, and each value as text."""
    if isinstance(value, dict):
        for key, part in value.items():
            yield from flattened(part, f"{name}.{key}" if name else key)
    elif isinstance(value, list):
        for item in value:
            yield from flattened(item, name)
    else:
        yield name, value if isinstance(value, str) else json.dumps(value)


def _result(piece: Piece, questions: Collection[str]) -> str:
    outcomes = set(map(outcome_of, piece.lines))
    if "captioned" not in outcomes:
        return "failed" if "failed" in outcomes else "skipped"
    asked = {line.question for line in piece.lines}
    lacks_one = None not in asked and len(asked) < len(questions)
    return "partly captioned" if lacks_one or "failed" in outcomes else "captioned"


def _values(piece: Piece, questions: Collection[str]) -> Iterator[tuple[Name, str]]:
    if not piece.is_summary:
        yield _RESULT, _result(piece, questions)
    for line in piece.lines:
        outcome = outcome_of(line)
        reason = outcome == "failed" and cause_of(line.error, line.path)
        if piece.is_summary:
            state = "cut short" if line.finish_reason == "length" else "written"
            yield _SUMMARIES, f"failed: {reason}" if reason else line.skipped or state
            continue
        if reason:
            yield _FAILED, reason
        elif line.skipped:
            yield _SKIPPED, line.skipped
        elif line.finish_reason == "length":
            yield _WARNINGS, "answer cut short"
        for warning in line.warnings or ():
            yield _WARNINGS, f"file: {warning.get('kind')}".replace("_", " ")
        if line.camera:
            yield _CAMERA, line.camera
        if line.labels is not None:
            for name, value in flattened(line.labels, line.question or "labels"):
                yield (_LABELS, name), value


@dataclass
class Question:
    """How one question fared, in lines."""

    prompt: str | None = None
    """None if it differs from line to line."""
    lines: Counter[str] = field(default_factory=Counter)


class Counts:
    """Counts the pieces that have each value, and numbers each value with a mark."""

    def __init__(self) -> None:
        self._fields: dict[Name, dict[str, int] | None] = {}
        """The marks of each field's values. None where there were too many."""
        self.pieces: list[int] = []
        """By mark."""
        self.has_more_fields = False
        self.models: set[str] = set()
        self.questions = defaultdict[tuple[bool, str], Question](Question)
        """By whether it asks for a summary, and by name."""

    def add(self, piece: Piece, questions: Collection[str]) -> list[int]:
        """Count a piece, and give its marks. `questions` are all those of the job."""
        for line in piece.lines:
            self.models.add(line.model)
            question = self.questions[piece.is_summary, line.question or ""]
            is_same = not question.lines or question.prompt == line.prompt
            question.prompt = line.prompt if is_same else None
            question.lines[outcome := outcome_of(line)] += 1
            if outcome == "captioned" and line.finish_reason == "length":
                question.lines["cut short"] += 1
        values = dict.fromkeys(_values(piece, questions))
        marks = [m for value in values if (m := self._mark(*value)) is not None]
        for mark in marks:
            self.pieces[mark] += 1
        return marks

    def _mark(self, name: Name, value: str) -> int | None:
        is_label = name[0] == _LABELS
        if is_label and name not in self._fields and len(self._fields) >= _MOST_FIELDS:
            self.has_more_fields = True
            return None
        if (marks := self._fields.setdefault(name, {})) is None:
            return None
        if value not in marks and len(marks) >= _MOST_VALUES:
            if is_label:
                self._fields[name] = None
                return None
            value = "others"
        if value not in marks:
            marks[value] = len(self.pieces)
            self.pieces.append(0)
        return marks[value]

    @property
    def results(self) -> dict[str, int]:
        marks = self._fields.get(_RESULT) or {}
        return {result: self.pieces[mark] for result, mark in marks.items()}

    def fields(self) -> list[dict[str, Any]]:
        """For the page: each value with its mark and count, the commonest first."""
        return [
            {"name": name[1], "of_summaries": name == _SUMMARIES, **self._listed(name)}
            for name in sorted(self._fields, key=lambda name: name[0])
        ]

    def _listed(self, name: Name) -> dict[str, Any]:
        if (marks := self._fields[name]) is None:
            return {"values": [], "note": "It has too many different values to count."}
        values = [(value, mark, self.pieces[mark]) for value, mark in marks.items()]
        values.sort(key=lambda value: (-value[2], value[0]))
        if name[0] == _LABELS and len(values) > _FEW_VALUES and values[0][2] == 1:
            return {"values": [], "note": f"All its {len(values):,} values differ."}
        return {"values": values}
