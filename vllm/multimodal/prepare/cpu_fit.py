# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Convert, turn and resize FFmpeg's pictures on the CPU."""

import av
import cv2
import numpy as np
import numpy.typing as npt
from av.video.reformatter import VideoReformatter

from ..loading.stages import stage
from ..video_decoders.planning.container import StreamFormat
from .fit import FrameOutput


class CpuFitter:
    """Keeps a scaler, so it belongs to one thread."""

    def __init__(
        self, format_: StreamFormat, output: FrameOutput, frames: npt.NDArray[np.uint8]
    ) -> None:
        self._format = format_
        self._output = output
        self._frames = frames
        self._reformatter = VideoReformatter()

    @stage("fit")
    def fit(self, frame: av.VideoFrame, rows: list[int]) -> None:
        """Write `frame` into each of these rows of the result."""
        # Bicubic BGR is what OpenCV asks of swscale, and gives the same bytes.
        # A picture of another size is scaled to the first's, as ffmpeg does.
        picture = self._reformatter.reformat(
            frame,
            self._format.width,
            self._format.height,
            "bgr24",
            interpolation="BICUBIC",
            threads=1,
        ).to_ndarray()
        upright = self._format.orientation.apply(np.asarray(picture, np.uint8))
        fitted = self._output.resize(upright)
        for row in rows:
            cv2.cvtColor(fitted, cv2.COLOR_BGR2RGB, dst=self._frames[row])
