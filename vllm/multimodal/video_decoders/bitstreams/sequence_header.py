# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""What a stream's own header says of its pictures, in FFmpeg's terms."""

from dataclasses import dataclass

from .base import BitstreamError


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
