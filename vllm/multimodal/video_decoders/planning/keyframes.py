# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Move a sample to keyframes, which decode without the rest of their groups."""

from collections.abc import Iterable

import numpy as np


def nearest_keyframes(
    frames: list[int], keyframes: Iterable[int], total_frames: int
) -> list[int]:
    """Distinct keyframes, in order, at the least squared distance from `frames`.

    Of equally near ones, the earlier wins. With too few keyframes, `frames` stay.
    """
    keys = np.array(sorted({key for key in keyframes if 0 <= key < total_frames}))
    if not 0 < len(frames) <= len(keys):
        return frames
    # The least cost of the frames so far, by the keyframe that the last one takes.
    costs, before = [], np.zeros(len(keys))
    for frame in frames:
        costs.append(before + (keys - frame) ** 2)
        before = np.append(np.inf, np.minimum.accumulate(costs[-1])[:-1])
    places = [len(keys)]
    for cost in reversed(costs):
        places.append(int(np.argmin(cost[: places[-1]])))
    return keys[places[:0:-1]].tolist()
