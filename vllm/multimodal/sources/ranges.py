# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Arithmetic on byte ranges."""

from collections.abc import Iterable

from .byte_source import Range


def merged(ranges: Iterable[Range], gap: int = 0) -> list[Range]:
    """In order, with those that lie at most `gap` apart made one."""
    result: list[Range] = []
    for start, stop in sorted(r for r in ranges if r[0] < r[1]):
        if result and start <= result[-1][1] + gap:
            result[-1] = (result[-1][0], max(result[-1][1], stop))
        else:
            result.append((start, stop))
    return result


def missing(wanted: list[Range], present: list[Range]) -> list[Range]:
    """The parts of `wanted` that are not `present`. Both must be `merged`."""
    result = []
    for start, stop in wanted:
        for begin, end in present:
            if begin < stop and start < end:
                result.append((start, begin))
                start = end
        result.append((start, stop))
    return [(start, stop) for start, stop in result if start < stop]


def pieces(ranges: list[Range], longest: int) -> list[Range]:
    return [
        (at, min(at + longest, stop))
        for start, stop in ranges
        for at in range(start, stop, longest)
    ]
