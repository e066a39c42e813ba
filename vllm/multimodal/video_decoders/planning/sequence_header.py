# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""What a stream's own header says of its pictures, in FFmpeg's terms."""

from dataclasses import dataclass
from typing import Final

from .bitstream import BitstreamError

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


@dataclass(frozen=True)
class SequenceHeader:
    """Where a field is None, FFmpeg keeps what the container says."""

    width: int
    height: int
    subsampling: str
    """As in a pixel format's name: 420, 422, 440 or 444."""

    bit_depth: int
    colorspace: int | None = None
    color_range: int | None = None
    chroma_location: int | None = None
    is_interlaced: bool = False
    reorder_depth: int | None = None
    level: int | None = None

    crop_origin: tuple[int, int] = (0, 0)
    """The columns and rows that are cut from the left and the top."""

    primaries: int | None = None
    transfer: int | None = None
    pixel_aspect: float | None = None

    picture_timing_bits: int | None = None
    """In H.264, how many bits of a picture's timing message precede its structure.
    None if such messages state no structure."""

    def __post_init__(self) -> None:
        if min(self.width, self.height) <= 0 or self.bit_depth not in (8, 10, 12):
            raise BitstreamError("a sequence header has an unusual size or depth")

    @property
    def pix_fmt(self) -> str:
        depth = "" if self.bit_depth == 8 else f"{self.bit_depth}le"
        return f"yuv{self.subsampling}p{depth}"
