# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Where a recording's pieces begin and end. No I/O."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count, pairwise

Stretch = tuple[float, float]
_SHORTEST_SECONDS, _LONGEST_SECONDS = 1.0, 60.0


@dataclass(frozen=True)
class WindowSplitting:
    """Splits a recording into pieces of one length."""

    length: float
    stride: float
    shortest: float
    """A last window that would add less than this is joined to the one before."""

    def __str__(self) -> str:
        steps = f"{self.length:g} s every {self.stride:g} s"
        return f"windows of {steps}, at least {self.shortest:g} s"

    def split(
        self, start: float, end: float, cuts: Sequence[float]
    ) -> Iterator[Stretch]:
        for number in count():
            first = start + number * self.stride
            if number and end - first < self.shortest:
                return
            last = first + self.length
            # Where windows leave gaps, the end is no more wanted than a gap is.
            slack = self.shortest if self.stride <= self.length else 0
            if end - last < slack or last >= end:
                yield first, end
                return
            yield first, last


@dataclass(frozen=True)
class ShotSplitting:
    """Splits a recording at its cuts."""

    shortest: float
    """A shorter shot is joined to a neighbour."""
    longest: float
    """A longer one is split into equal parts."""

    def __str__(self) -> str:
        return f"shots of {self.shortest:g} to {self.longest:g} s"

    def split(
        self, start: float, end: float, cuts: Sequence[float]
    ) -> Iterator[Stretch]:
        bounds = [start]
        for cut in cuts:
            if round(min(cut - bounds[-1], end - cut), 3) >= self.shortest:
                bounds.append(cut)
        for first, last in pairwise([*bounds, end]):
            parts = max(1, math.ceil(round((last - first) / self.longest, 6)))
            inner = (first + (last - first) * n / parts for n in range(1, parts))
            yield from pairwise([first, *inner, last])


Splitting = WindowSplitting | ShotSplitting


def make_splitting(
    window: float | None,
    stride: float | None,
    split: str | None,
    min_seconds: float | None,
    max_seconds: float | None,
    media: Sequence[str],
) -> Splitting | None:
    """What the options of these names come to. Raises `ValueError`."""
    if split not in (None, "shots") or (window and split):
        raise ValueError("Give either --window or --split shots")
    if any(
        n is not None and not n > 0 for n in (window, stride, min_seconds, max_seconds)
    ):
        raise ValueError("The lengths of pieces must be more than 0")
    if stride and not window:
        raise ValueError("--stride needs --window")
    if max_seconds and not split:
        raise ValueError("--max-seconds needs --split shots")
    if window:
        shortest = min_seconds or min(_SHORTEST_SECONDS, window / 2)
        if shortest > window:
            raise ValueError("--min-seconds cannot be more than --window")
        return WindowSplitting(window, stride or window, shortest)
    if split:
        if "audio" in media:
            raise ValueError("Audio has no shots. Use --window")
        longest = max_seconds or max(_LONGEST_SECONDS, 2 * (min_seconds or 0))
        shortest = min_seconds or min(_SHORTEST_SECONDS, longest / 2)
        if longest < 2 * shortest:
            raise ValueError("--max-seconds must be at least twice --min-seconds")
        return ShotSplitting(shortest, longest)
    if min_seconds:
        raise ValueError("--min-seconds needs --window or --split shots")
    return None
