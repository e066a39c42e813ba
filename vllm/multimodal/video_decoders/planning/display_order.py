# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""What a file's timestamps say of the order in which its pictures are shown."""

import numpy as np
import numpy.typing as npt

from ..bitstreams.base import (
    BIDIRECTIONAL,
    CLOSED_ENTRY,
    DECODABLE_LEADING,
    DISPOSABLE,
    ENTRY,
    SKIPPED_AFTER_ENTRY,
    Ints,
)
from .packets import Packets

Bools = npt.NDArray[np.bool_]
_LEADING = DECODABLE_LEADING | SKIPPED_AFTER_ENTRY
# The fewest pictures that can be reordered: a keyframe, a P and a B.
_SHORTEST_GROUP = 3
_MAX_REORDERED = 32


def display_order(packets: Packets, may_reorder: bool) -> Ints | None:
    """The packets sorted by their stamps, or None if these cannot give an order."""
    stamps = packets.stamps
    in_decode_order = np.arange(len(stamps))
    if np.isnan(stamps).any():
        return None if may_reorder else in_decode_order
    # An entry is shown after all that precedes it, so a step back there is a splice.
    is_splice = (packets.flags[1:] & ENTRY != 0) & (stamps[1:] <= stamps[:-1])
    order = np.lexsort((stamps, np.concatenate([[0], np.cumsum(is_splice)])))
    if not may_reorder:
        return order
    # Muxers that do not know the order stamp packets as they come, or alike.
    is_tied = np.diff(stamps[order]) == 0
    is_tied &= (packets.flags[order[1:]] & ENTRY) == 0
    return None if (order == in_decode_order).all() or is_tied.any() else order


def _any_in_group(starts: Bools, marks: Bools) -> Bools:
    """For each packet, whether one of its group is marked."""
    groups = np.cumsum(starts)
    return np.bincount(groups, marks)[groups] > 0


def in_doubtful_groups(packets: Packets, states_b_pictures: bool) -> Bools:
    """The closed groups whose stamps may only count their packets.

    Clips that were joined by stream copy can have true stamps in one part alone.
    """
    flags = packets.flags
    is_entry, is_closed = flags & ENTRY != 0, flags & CLOSED_ENTRY != 0
    is_closed[np.argmax(is_entry)] = True  # What comes before it is never decoded.
    steps_back = (np.diff(packets.stamps, prepend=-np.inf) < 0) & ~is_entry
    signs = BIDIRECTIONAL if states_b_pictures else DISPOSABLE | _LEADING
    is_doubtful = (flags & signs != 0) & ~_any_in_group(is_entry, steps_back)
    if not states_b_pictures:
        groups = np.cumsum(is_closed)
        is_long = np.bincount(groups)[groups] >= _SHORTEST_GROUP
        is_doubtful |= is_long & ~_any_in_group(is_closed, steps_back)
    return _any_in_group(is_closed, is_doubtful)


def sorted_between_splices(
    stamps: npt.NDArray[np.float64], keyframes: list[int]
) -> npt.NDArray[np.float64]:
    """Sort decoded pictures' stamps, which come shuffled if they counted packets."""
    splices = [
        at
        for before, at in zip(keyframes, keyframes[1:])
        if stamps[at] <= stamps[max(before, at - _MAX_REORDERED)]
    ]
    if np.isnan(stamps).any():
        return stamps
    return np.concatenate([np.sort(part) for part in np.split(stamps, splices)])
