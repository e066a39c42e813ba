# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Tell whether any part of a picture differs from the same part of another.

Noise cancels out over a few pixels, and a thing that has moved does not. So the
difference is averaged over small squares, and the worst square decides. All sums are
of integers, which makes the CPU and the GPU agree on the same pictures.
"""

import torch

from ..gpu.streams import wait_for

_SIDE = 4
_WIDE_SIDE = _SIDE * _SIDE
# A wide square averages more noise away, so it can show a fainter change.
_WIDE_SHARE = 0.5
# Cameras and codecs leave about twice as much noise in colour as in brightness.
_COLOUR_FACTOR = 2
# A band fits a core's cache, and most moving pictures differ in an early one.
_BAND_ROWS = 96

SCRATCH_PER_BYTE = 8
"""Bytes of working space for each byte of a picture, copies of both included."""


def _square_sums(values: torch.Tensor) -> torch.Tensor:
    """The sum of each square of 4 by 4, wherever it lies."""
    for step in (1, 2):
        values = values[step:] + values[:-step]
        values = values[:, step:] + values[:, :-step]
    return values


def _any_beyond(sums: torch.Tensor, limit: float) -> torch.Tensor:
    red, green, blue = sums.unbind(-1)
    four_times_brightness = (red + blue).add_(green, alpha=2)
    in_brightness = four_times_brightness.abs_().amax() > int(4 * limit)
    return in_brightness | (sums.abs().amax() > int(_COLOUR_FACTOR * limit))


def _exceeds(first: torch.Tensor, second: torch.Tensor, threshold: float) -> bool:
    small = _square_sums(first.to(torch.int16).sub_(second))
    wide = _square_sums(small[::_SIDE, ::_SIDE].int())
    found = _any_beyond(small, threshold * _SIDE**2)
    found |= _any_beyond(wide, threshold * _WIDE_SHARE * _WIDE_SIDE**2)
    if found.is_cuda:
        wait_for(torch.cuda.current_stream(found.device))
    return bool(found)


def differs(first: torch.Tensor, second: torch.Tensor, threshold: float) -> bool:
    """Whether two RGB pictures of HWC bytes, on one device, show different things.

    They do if the mean brightness of a square of 4 pixels a side moves by more than
    `threshold`, or one colour's mean by twice that. For a square of 16, half will do.
    """
    height, width, _ = first.shape
    if min(height, width) < _WIDE_SIDE:
        return not torch.equal(first, second)
    rows = _BAND_ROWS if first.is_cpu else height
    # Bands overlap, so that every square lies whole in one of them.
    bands = (
        slice(top, top + rows + _WIDE_SIDE - 1)
        for top in range(0, height - _WIDE_SIDE + 1, rows)
    )
    return any(_exceeds(first[band], second[band], threshold) for band in bands)
