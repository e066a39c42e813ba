# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Find where one shot gives way to the next, at once or gradually."""

import math
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from .dissolves import LONGEST_SECONDS, find_dissolves, find_fades
from .pictures import Floats, change, patterns, unlikeness
from .small_frames import SmallFrames

_LARGE_CHANGE = 10.0
# In the dark or between bars, a smaller change counts if the picture is another.
_FAINT_CHANGE, _OTHER_PICTURE = 1.0, 0.7
_TIMES_THE_USUAL = 1.75
_NEIGHBOURS = 4
# Beside a step of motion, a change this much smaller is a picture that is repeated.
_REPEAT_SHARE, _REPEAT_SECONDS = 1 / 8, 0.35
_FLASH_SECONDS, _FLASH_FRAMES = 0.2, 3
_LASTING_SHARE = 0.5
_MAX_FPS = 240
_STRETCH_FRAMES = 4096


def _usual_change(changes: Floats, at: int, fps: float) -> float:
    """The size of the steps around frame `at`. The largest may be another cut."""
    reach = max(_NEIGHBOURS, round(_REPEAT_SECONDS * fps))
    sides = (changes[max(1, at - reach) : at][::-1], changes[at + 1 : at + 1 + reach])
    steps = [0.0, 0.0]
    for side in sides:
        steps += side[side >= _REPEAT_SHARE * changes[at]][:_NEIGHBOURS].tolist()
    return sorted(steps)[-2]


def _lasting_change(frames: SmallFrames, at: int, fps: float) -> float:
    """What remains of the change at frame `at` if a flash is left out."""
    longest = max(round(_FLASH_SECONDS * fps), min(_FLASH_FRAMES, math.ceil(fps / 2)))
    return min(
        change(frames[before], frames[at : before + longest + 2]).min()
        for before in range(max(0, at - longest - 1), at)
    )


def _hard_cuts(frames: SmallFrames, fps: float) -> Iterator[int]:
    """A cut is a change that is large, stands out from those around it, and lasts.

    Fast motion makes large changes that do not stand out. A flash does not last.
    """
    changes = np.append(np.float32(0), change(frames[:-1], frames[1:]))
    padded = np.pad(changes, 1)
    # Most frames fail this cheap form of the test for standing out.
    stands_out = changes >= _TIMES_THE_USUAL * np.minimum(padded[:-2], padded[2:])
    for at in np.flatnonzero(stands_out & (changes >= _FAINT_CHANGE)).tolist():
        least = _TIMES_THE_USUAL * _usual_change(changes, at, fps)
        if changes[at] < least:
            continue
        lasting = _lasting_change(frames, at, fps)
        if lasting < max(least, _LASTING_SHARE * changes[at]):
            continue
        pair = frames[at - 1 : at + 1]
        if lasting >= _LARGE_CHANGE or unlikeness(*patterns(pair)) >= _OTHER_PICTURE:
            yield at


def _cuts_in(frames: SmallFrames, fps: float, offset: int) -> list[int]:
    cuts = list(_hard_cuts(frames, fps))
    cuts += find_fades(frames, fps, cuts)
    return sorted(cuts + find_dissolves(frames, fps, cuts, offset))


def find_cuts(
    batches: Iterable[SmallFrames],
    fps: float,
    on_the_way: Callable[[list[int]], object] = lambda _: None,
) -> list[int]:
    """The first frame of each shot but the first. A dissolve counts at its middle.

    The frames are judged a stretch at a time, with a margin on either side. After each,
    `on_the_way` gets the cuts so far, which later frames do not change.
    """
    fps = min(fps, _MAX_FPS)
    margin = _NEIGHBOURS + math.ceil(2 * LONGEST_SECONDS * fps)
    cuts: list[int] = []
    held: list[SmallFrames] = []
    first = judged = count = 0

    def judge(frames: SmallFrames, end: int) -> list[int]:
        found = (first + cut for cut in _cuts_in(frames, fps, first))
        return [cut for cut in found if judged <= cut < end]

    for batch in batches:
        held.append(batch)
        count += len(batch)
        if count - judged >= _STRETCH_FRAMES + 2 * margin:
            frames = np.concatenate(held)
            cuts += judge(frames, count - margin)
            held = [frames[-2 * margin :]]
            first, judged = count - 2 * margin, count - margin
            on_the_way(cuts[:])
    return cuts + judge(np.concatenate(held), count)
