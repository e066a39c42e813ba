# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Find gradual changes of shot: dissolves, and fades through black or white."""

from collections.abc import Iterator

import numpy as np

from .pictures import FLAT_CONTRAST, Floats, change, contrast, patterns, unlikeness
from .small_frames import SmallFrames

LONGEST_SECONDS = 4.0
_SPANS_SECONDS = (0.25, 0.35, 0.5, 0.7, 1.0, 1.4, 2.0, 2.8, LONGEST_SECONDS)
_PLACES_PER_SPAN = 16
_OTHER_PICTURE = 0.85
# How far the middle frame may be from the mean of the ends, as a share of their
# difference. It is 0 in a dissolve of stills, 0.5 at a cut and 0.87 in a fast pan.
_MOST_MISFIT = 0.33
_MOST_STRAYING = 0.3
# A blend of two pictures has half their detail, whatever moves in them.
_MOST_DETAIL = 0.7
_LARGEST_STEP = 0.75
_FADE_SECONDS = 0.5


def _detail(patterns: Floats) -> Floats:
    """The energy of the differences between neighbouring values."""
    steps = (np.diff(patterns, axis=axis) for axis in (1, 2))
    return np.add(*(np.einsum("nij,nij->n", step, step) for step in steps))


def _blends(
    shown: Floats, detail: Floats, half: int, offset: int
) -> Iterator[tuple[float, int, int]]:
    """The misfit, middle and `half` of each span whose middle blends its ends."""
    step = max(1, 2 * half // _PLACES_PER_SPAN)
    middles = np.arange(half + -offset % step, len(shown) - half, step)
    ends = detail[middles - half] + detail[middles + half]
    middles = middles[detail[middles] < _MOST_DETAIL * ends / 2]
    first, last = shown[middles - half], shown[middles + half]
    difference = np.maximum(contrast(first - last), FLAT_CONTRAST)
    misfit = contrast(shown[middles] - (first + last) / 2) / difference
    is_blend = (misfit < _MOST_MISFIT) & (unlikeness(first, last) >= _OTHER_PICTURE)
    # On the way in and out too. Something that crosses the picture strays from that.
    for end, between in ((first, middles - half // 2), (last, middles + half // 2)):
        nearest = [
            (1 - share) * end + share * shown[middles] for share in (0, 0.25, 0.5, 0.75)
        ]
        strays = contrast(np.array(nearest) - shown[between]).min(0) / difference
        is_blend &= strays < _MOST_STRAYING
    is_blend &= np.minimum(contrast(first), contrast(last)) >= 2 * FLAT_CONTRAST
    for error, middle in zip(misfit[is_blend].tolist(), middles[is_blend].tolist()):
        yield error, middle, half


def find_dissolves(
    frames: SmallFrames, fps: float, cuts: list[int], offset: int
) -> list[int]:
    """The middle of each dissolve that holds none of `cuts`.

    `offset` is the number of the first frame, so that any stretch tries the same spans.
    """
    if min(frames.shape[2:]) < 2:
        return []
    shown = patterns(frames)
    detail = _detail(shown)
    halves = {round(seconds * fps / 2) for seconds in _SPANS_SECONDS} - {0}
    found: list[tuple[int, int]] = []
    blends = (blend for n in halves for blend in _blends(shown, detail, n, offset))
    for _, middle, half in sorted(blends):
        if any(abs(cut - middle) <= half for cut in cuts) or any(
            abs(other - middle) <= half + its_half for other, its_half in found
        ):
            continue
        # A flash has little detail too, but comes in one step.
        span = frames[middle - half : middle + half + 1]
        if change(span[:-1], span[1:]).max() < _LARGEST_STEP * change(
            span[0], span[-1]
        ):
            found.append((middle, half))
    return [middle for middle, _ in found]


def find_fades(frames: SmallFrames, fps: float, cuts: list[int]) -> list[int]:
    """The middle of each blank stretch that one shot fades into and another out of."""
    reach = max(2, round(_FADE_SECONDS * fps))
    is_blank = contrast(patterns(frames)) < FLAT_CONTRAST
    edges = np.flatnonzero(np.diff(is_blank, prepend=False, append=False))
    found = []
    for start, stop in edges.reshape(-1, 2).tolist():
        if start < reach or stop + reach > len(frames):
            continue
        if any(start - reach <= cut <= stop + reach for cut in cuts + found):
            continue
        # A flash or a lost picture comes at once, and a fade step by step.
        outside = frames[[start - reach, stop + reach - 1]]
        blank, beside = frames[[start, stop - 1]], frames[[start - 1, stop]]
        is_gradual = (2 * change(beside, blank) < change(outside, blank)).all()
        if is_gradual and unlikeness(*patterns(outside)) >= _OTHER_PICTURE:
            found.append((start + stop) // 2)
    return found
