# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Tone-map one of FFmpeg's HDR pictures on the CPU."""

from typing import Any

import av
import cv2
import numpy as np
import numpy.typing as npt
import regex as re

from .colour_tags import FULL_RANGE
from .tone import STEPS, ToneMap, signal_matrix

_PLANAR = re.compile(r"yuv[aj]?4[24][024]p(\d+le)?")
# A strip of about this many pixels stays in the cache from one step to the next.
_STRIP_PIXELS = 1 << 16


def signal_to_bgr(signal: Any, tone: ToneMap, target: npt.NDArray[np.uint8]) -> None:
    """`signal` is R'G'B' in `STEPS`."""
    light = cv2.LUT(signal, tone.light)
    root = cv2.sqrt(cv2.transform(light, tone.luminance))
    gain = cv2.LUT(np.add(root, 0.5, out=root).astype(np.uint16), tone.gain)
    bgr = cv2.transform(light, tone.gamut[::-1])
    scaled = cv2.multiply(bgr, cv2.cvtColor(gain, cv2.COLOR_GRAY2BGR), dtype=cv2.CV_16U)
    cv2.LUT(scaled, tone.coding, dst=target)


def _planes(frame: av.VideoFrame, depth: int) -> list[Any]:
    dtype = np.dtype(np.uint8 if depth == 8 else np.uint16)
    rows = (np.frombuffer(memoryview(p), dtype) for p in frame.planes)
    return [
        samples.reshape(-1, plane.line_size // dtype.itemsize)[:, : plane.width]
        for samples, plane in zip(rows, frame.planes[:3])
    ]


def tone_mapped(
    frame: av.VideoFrame, tone: ToneMap, colorspace: int, color_range: int
) -> npt.NDArray[np.uint8]:
    """The picture as HWC BGR. Each pixel takes the chroma that covers it."""
    height, width = frame.height, frame.width
    if _PLANAR.fullmatch(frame.format.name):
        depth = frame.format.components[0].bits
        matrix = signal_matrix(colorspace, color_range == FULL_RANGE, depth)
    else:
        frame, depth = frame.reformat(format="gbrp16le"), 16
        matrix = np.eye(3, dtype=np.float32)[[2, 0, 1]] * (STEPS / 65535)
    luma, *chroma = _planes(frame, depth)
    down, across = (1 + (c < n) for c, n in zip(chroma[0].shape, (height, width)))

    def enlarged(plane: Any) -> Any:
        nearest = cv2.INTER_NEAREST
        return cv2.resize(plane, None, fx=across, fy=down, interpolation=nearest)

    picture = np.empty((height, width, 3), np.uint8)
    step = 2 * max(1, _STRIP_PIXELS // width // 2)
    for top in range(0, height, step):
        strip = luma[top : top + step]
        others = (enlarged(p[top // down : (top + step) // down]) for p in chroma)
        pixels = cv2.merge([strip, *(p[: len(strip), :width] for p in others)])
        signal = cv2.transform(pixels.astype(np.uint16, copy=False), matrix)
        signal_to_bgr(signal, tone, picture[top : top + step])
    return picture
