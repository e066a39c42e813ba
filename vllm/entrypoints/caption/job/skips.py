# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Which pieces a job keeps from the model, going by their measures."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

DUPLICATE = "duplicate"
DEFAULTS = {"black": 10, "frozen": 10, "blurred": 0.35, DUPLICATE: 13}
"""The thresholds, in the order in which the reasons are tried."""

_MEASURES = {
    "black": "highlight",
    "frozen": "change",
    "blurred": "sharpness",
    DUPLICATE: "difference",
}

Wanted = str | Iterable[str] | Mapping[str, float | None]
"""As in "black,frozen=6", ["black", "frozen"] or {"black": None, "frozen": 6}."""


def _threshold(reason: str, given: Any) -> float:
    if reason not in DEFAULTS:
        raise ValueError(f"{reason!r} is none of {', '.join(DEFAULTS)}")
    if given is None or given is True:
        return DEFAULTS[reason]
    most = 1 if reason == "blurred" else 255
    try:
        value = float(given)
    except (TypeError, ValueError):
        value = math.nan
    if not 0 <= value <= most:
        raise ValueError(f"{reason} takes a number from 0 to {most}, not {given!r}")
    return value


@dataclass(frozen=True)
class Skips:
    thresholds: dict[str, float]
    """By reason. A piece is skipped if that reason's measure is below it."""

    @classmethod
    def of(cls, wanted: Wanted) -> "Skips":
        """Raises `ValueError`, saying what is wrong."""
        if not isinstance(wanted, Mapping):
            words = wanted.split(",") if isinstance(wanted, str) else wanted
            parts = (str(word).partition("=") for word in words)
            wanted = {k.strip(): value if mark else None for k, mark, value in parts}
        given = {reason: _threshold(reason, value) for reason, value in wanted.items()}
        return cls({reason: given[reason] for reason in DEFAULTS if reason in given})

    def applies(self, reason: str, facts: Mapping[str, Any]) -> bool:
        value = facts.get(_MEASURES[reason])
        return isinstance(value, int | float) and value < self.thresholds[reason]

    def worthless(self, views: Sequence[Mapping[str, Any]]) -> dict[str, str] | None:
        """The `skipped` and `error` of a piece in which no camera shows anything."""
        reasons = [
            next((why for why in self.thresholds if self.applies(why, facts)), None)
            for facts in views
        ]
        if None in reasons or not (reason := reasons[0]):
            return None
        name, threshold = _MEASURES[reason], self.thresholds[reason]
        error = f"Skipped as {reason}: its {name} of {views[0][name]:g}"
        return {"skipped": reason, "error": f"{error} is below {threshold:g}"}


class Piece(NamedTuple):
    """What a piece is recognised by."""

    id: str
    """Without a question's name."""
    duration: float
    fingerprint: str
    """Its cameras' fingerprints, with spaces between them."""


class Match(NamedTuple):
    original: str
    difference: float


class Originals(Protocol):
    """The pieces that have a caption, or are about to. `OriginalStore` is one."""

    async def claim(self, piece: Piece) -> Match | None:
        """The piece's original. If it has none it is one itself, and must `settle`."""

    async def settle(self, id_: str, is_captioned: bool) -> None:
        """Say how a piece has ended. One without a caption is no original."""

    async def is_captioned(self, id_: str) -> bool:
        """Wait until an original has settled."""


def piece_id(line_id: str, question: str | None) -> str:
    return line_id.removesuffix(f"#q={question}") if question else line_id


def line_id(piece: str, question: str | None) -> str:
    return f"{piece}#q={question}" if question else piece
