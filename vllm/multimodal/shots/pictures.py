# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Measures of how small frames differ, in levels of 255."""

from typing import Any

import numpy as np
import numpy.typing as npt

from .small_frames import SmallFrames

Floats = npt.NDArray[np.float32]

# A row or a column whose luma stays within this range is part of a bar.
_BAR_LEVELS = 2
FLAT_CONTRAST = 1.5
"""With less contrast than this, a frame shows nothing but noise."""


def change(earlier: SmallFrames, later: SmallFrames) -> Any:
    """The mean difference of each pair of frames, summed over Y, U and V."""
    difference = np.maximum(later, earlier) - np.minimum(later, earlier)
    values = np.float32(difference.shape[-2] * difference.shape[-1])
    return difference.sum((-3, -2, -1), np.uint32) / values


def patterns(frames: SmallFrames) -> Floats:
    """Each frame's luma less its mean, without the bars that all of them have."""
    luma = frames[:, 0]
    for across in (2, 1):
        in_picture = np.flatnonzero(np.ptp(luma, axis=(0, across)) > _BAR_LEVELS)
        # The picture's outermost values are mixed with the bar's.
        if len(in_picture) > 2 and len(in_picture) < luma.shape[3 - across]:
            inside = np.arange(in_picture[0] + 1, in_picture[-1])
            luma = luma.take(inside, 3 - across)
    values = luma.astype(np.float32)
    return values - values.mean((1, 2), keepdims=True)


def contrast(patterns: Floats) -> Any:
    return np.abs(patterns).mean((-2, -1))


def unlikeness(first: Floats, second: Floats) -> Any:
    """0 for one pattern at any exposure, and about 1.4 for unrelated ones."""
    first, second = (
        pattern / np.maximum(contrast(pattern), FLAT_CONTRAST)[..., None, None]
        for pattern in (first, second)
    )
    return contrast(first - second)
