# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The numbers by which FFmpeg describes a picture's colours."""

from typing import Final

# FFmpeg's colour spaces have the numbers of ITU-T H.273.
RGB: Final = 0
UNTAGGED: Final = 2
LIMITED_RANGE: Final = 1
FULL_RANGE: Final = 2
# Its chroma locations are one more than H.264's types, as 0 means unknown.
LEFT: Final = 1
TOP_LEFT: Final = 3
# Its transfer characteristics and primaries are those of H.273 too.
PQ: Final = 16
HLG: Final = 18
# Kr and Kb by colour space. Untagged video is BT.601, as in FFmpeg.
LUMA_WEIGHTS: Final = {
    **dict.fromkeys((UNTAGGED, 5, 6), (0.299, 0.114)),
    1: (0.2126, 0.0722),
    4: (0.30, 0.11),
    7: (0.212, 0.087),
    9: (0.2627, 0.0593),
}
