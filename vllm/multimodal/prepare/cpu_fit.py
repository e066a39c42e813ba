# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Convert, crop, turn and resize FFmpeg's pictures on the CPU."""

from functools import partial

import av
import cv2
import numpy as np
import numpy.typing as npt
from av.video.reformatter import VideoReformatter

from ..loading.stages import stage
from .colour_tags import HLG, PQ, UNTAGGED
from .cpu_tone import tone_mapped
from .fit import FrameOutput
from .stream_format import StreamFormat
from .tone import ToneMap

Picture = npt.NDArray[np.uint8]


def stretched(picture: Picture, format_: StreamFormat) -> Picture:
    """An upright picture, with square pixels."""
    if format_.upright_size == format_.turned_size:
        return picture
    return FrameOutput(*format_.upright_size, "bicubic").resize(picture)


def as_shown(picture: Picture, format_: StreamFormat) -> Picture:
    """A decoded picture in the shape that a player gives it."""
    left, top, width, height = format_.window
    cropped = picture[top : top + height, left : left + width]
    return stretched(format_.orientation.apply(cropped), format_)


def _tag(own: int, stream: int) -> int:
    return stream if own == UNTAGGED else own


class CpuFitter:
    """Keeps a scaler, so it belongs to one thread."""

    def __init__(
        self, format_: StreamFormat, output: FrameOutput, frames: npt.NDArray[np.uint8]
    ) -> None:
        self._format = format_
        self._output = output
        self._frames = frames
        self._reformatter = VideoReformatter()

    def _to_bgr(self, frame: av.VideoFrame) -> Picture:
        format_ = self._format
        # A picture of another size is scaled to the first's, as ffmpeg does.
        # Bicubic BGR is what OpenCV asks of swscale, and gives the same bytes.
        convert = partial(
            self._reformatter.reformat,
            frame,
            format_.width,
            format_.height,
            interpolation="BICUBIC",
            threads=1,
        )
        # Where clips were joined, a picture's own tags may differ from the first's.
        transfer = _tag(frame.color_trc, format_.transfer)
        if transfer not in (PQ, HLG):
            return np.asarray(convert("bgr24").to_ndarray(), np.uint8)
        tone = ToneMap.of(transfer, _tag(frame.color_primaries, format_.primaries))
        return tone_mapped(convert(), tone, frame.colorspace, frame.color_range)

    @stage("fit")
    def fit(self, frame: av.VideoFrame, rows: list[int]) -> None:
        """Write `frame` into each of these rows of the result."""
        fitted = self._output.resize(as_shown(self._to_bgr(frame), self._format))
        for row in rows:
            cv2.cvtColor(fitted, cv2.COLOR_BGR2RGB, dst=self._frames[row])
