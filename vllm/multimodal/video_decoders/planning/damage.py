# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Which pictures a damaged packet spoils, and which frames stand in for them."""

from collections.abc import Iterable

import numpy as np
import numpy.typing as npt

from ..bitstreams.base import ENTRY, Bitstream, BitstreamError, Ints
from ..errors import InvalidVideoError


def flags_if_sound(
    bitstream: Bitstream, number: int, packet: memoryview, is_keyframe: bool
) -> int | None:
    try:
        if bitstream.has_hole(packet):
            return None
        return bitstream.scan(number, packet, is_keyframe)
    except BitstreamError:
        return None


def spoilt_packets(
    flags: Ints, ranks: Ints, damaged: Iterable[int]
) -> npt.NDArray[np.bool_]:
    """From the packet before each, where the damage may begin, to the next entry."""
    is_spoilt = np.zeros(len(flags), bool)
    bounds = np.append(np.flatnonzero(flags & ENTRY), [len(flags)] * 2)
    for number in damaged:
        entry, after = bounds[np.searchsorted(bounds, number, "right") :][:2]
        is_spoilt[max(number - 1, 0) : entry] = True
        # The entry's leading pictures refer to those before it.
        is_spoilt[entry:after] |= ranks[entry:after] < ranks[entry : entry + 1]
    return is_spoilt


def nearest_sound(frame: int, is_lost: npt.NDArray[np.bool_], allowed: range) -> int:
    if not is_lost[frame]:
        return frame
    sound = allowed.start + np.flatnonzero(~is_lost[allowed.start : allowed.stop])
    if not sound.size:
        raise InvalidVideoError("all the frames that are wanted are damaged")
    return int(sound[np.abs(sound - frame).argmin()])
