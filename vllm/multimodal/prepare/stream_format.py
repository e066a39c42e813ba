# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The size, shape, orientation and colours of a video stream's pictures."""

import struct
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

from ..loading.frame_fit import Size
from .colour_tags import HLG, PQ, UNTAGGED

Margins = tuple[int, int, int, int]
"""The columns and rows that are cut from the left, top, right and bottom."""
NO_MARGINS: Margins = (0, 0, 0, 0)

# A ratio this close to 1 only makes up for a size that was rounded to be even.
_SQUARE_ENOUGH = 0.02
_MAX_PIXEL_ASPECT = 8


@dataclass(frozen=True)
class Orientation:
    """Turns a stored picture upright: transpose first, then flip."""

    transpose: bool = False
    flip_x: bool = False
    flip_y: bool = False

    @classmethod
    def from_display_matrix(cls, matrix: bytes | None) -> "Orientation":
        """Take the nearest of the eight right-angled orientations."""
        if matrix is None or len(matrix) < 20:
            return cls()
        a, b, _, c, d = struct.unpack_from("=5i", matrix)
        return cls.nearest(a, b, c, d)

    @classmethod
    def nearest(cls, a: float, b: float, c: float, d: float) -> "Orientation":
        """The arguments are the 2x2 part of a display matrix, row by row."""
        if abs(b) > abs(a):
            return cls(True, c < 0, b < 0)
        return cls(False, a < 0, d < 0)

    def apply(self, picture: npt.NDArray[np.uint8]) -> npt.NDArray[np.uint8]:
        import cv2

        if self.transpose:
            picture = np.asarray(cv2.transpose(picture))
        if self.flip_x or self.flip_y:
            axes = -1 if self.flip_x and self.flip_y else int(self.flip_x)
            picture = np.asarray(cv2.flip(picture, axes))
        return picture


@dataclass(frozen=True)
class StreamFormat:
    """What a decoder must know of a stream. The integers are FFmpeg's enums."""

    container: str
    codec: str
    decoder: str
    width: int
    height: int
    pix_fmt: str
    colorspace: int
    color_range: int
    chroma_location: int
    is_interlaced: bool
    orientation: Orientation
    reorder_depth: int
    codec_tag: str
    bits_per_coded_sample: int
    level: int = 0
    stream_index: int = 0
    is_first_video: bool = True
    primaries: int = UNTAGGED
    transfer: int = UNTAGGED
    margins: Margins = NO_MARGINS
    """What the container crops from the decoded picture."""
    pixel_aspect: float | None = None
    """A pixel's width over its height, if it is stated."""

    @property
    def is_hdr(self) -> bool:
        return self.transfer in (PQ, HLG)

    @property
    def window(self) -> tuple[int, int, int, int]:
        """The left edge, top edge, width and height of the part that is shown."""
        left, top, right, bottom = self.margins
        width, height = self.width - left - right, self.height - top - bottom
        is_sound = min(self.margins) >= 0 and min(width, height) > 0
        return (
            (left, top, width, height) if is_sound else (0, 0, self.width, self.height)
        )

    @property
    def turned_size(self) -> Size:
        """The size once it is cropped and upright, but not yet stretched."""
        *_, width, height = self.window
        return (width, height) if self.orientation.transpose else (height, width)

    @property
    def upright_size(self) -> Size:
        """The size that a player shows. Stored rows stretch to make pixels square."""
        *_, width, height = self.window
        aspect = self.pixel_aspect or 1
        is_credible = 1 / _MAX_PIXEL_ASPECT <= aspect <= _MAX_PIXEL_ASPECT
        if is_credible and abs(aspect - 1) > _SQUARE_ENOUGH:
            width = max(1, round(width * aspect))
        return (width, height) if self.orientation.transpose else (height, width)
