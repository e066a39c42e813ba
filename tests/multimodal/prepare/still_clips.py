# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A fixed, noisy camera, before which a small thing now and then moves."""

import io
from functools import cache

import av
import numpy as np

from ..video_decoders.clips import picture

SIZE = (384, 256)
# Where the thing is in each second. It moves at 5 s and at 10 s.
PLACES = (0,) * 5 + (1,) * 5 + (2,) * 3


def pictures(places=PLACES):
    """One for each second."""
    random = np.random.default_rng(0)
    for place in places:
        scene = picture(0, *SIZE) // 2
        scene[100:108, 60 + 20 * place : 68 + 20 * place] = 230
        yield random.normal(scene, 4).clip(0, 255).astype(np.uint8)


@cache
def still_clip(places=PLACES, seconds=None):
    """Two frames a second, with new keyframes on the way. `seconds` restamps them."""
    file, frames = io.BytesIO(), [rgb for rgb in pictures(places) for _ in range(2)]
    with av.open(file, "w", "mp4") as output:
        stream = output.add_stream("libx264", 2, {"g": "7", "preset": "veryfast"})
        stream.width, stream.height = SIZE
        for number, rgb in enumerate(frames[:-1]):
            frame = av.VideoFrame.from_ndarray(rgb, "rgb24")
            frame.pts = 2 * seconds[number // 2] + number % 2 if seconds else number
            output.mux(stream.encode(frame))
        output.mux(stream.encode(None))
    return file.getvalue()
