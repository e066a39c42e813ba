# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Where a recording's pieces begin and end. No I/O."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count, pairwise

Stretch = tuple[float, float]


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
