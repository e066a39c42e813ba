# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Small clips of a textured scene: moving, still, dark, blurred, and encoded anew."""

import io

import av
import cv2
import numpy as np

WIDTH, HEIGHT, COUNT = 480, 352, 8


def scene(seed=0):
    """Soft colours, with boxes that have sharp edges."""
    random = np.random.default_rng(seed)
    patches = random.integers(40, 200, (6, 8, 3), np.uint8)
    picture = cv2.resize(patches, (WIDTH, HEIGHT), interpolation=cv2.INTER_CUBIC)
    for x, y, *colour in random.integers(0, 256, (12, 5)):
        picture[y // 2 : y // 2 + 30, x : x + 45] = colour
    return picture


def still(seed=0):
    return np.stack([scene(seed)] * COUNT)


def panning(seed=0):
    return np.stack([np.roll(scene(seed), 9 * n, 1) for n in range(COUNT)])


def with_thing(places, y=250, side=6):
    """A still camera. In each frame a speck is at that place, if it has one."""
    frames = still()
    for frame, x in zip(frames, places):
        if x is not None:
            frame[y : y + side, x : x + side] ^= 128
    return frames


def darkened(frames, share, noise=2):
    grain = np.random.default_rng(0).normal(0, noise, (*frames.shape[:3], 1))
    return (frames * share + grain).round().clip(0, 255).astype(np.uint8)


def blurred(frames):
    return np.stack([cv2.GaussianBlur(frame, (0, 0), 5) for frame in frames])


def encoded(frames, codec="libx264", container="mp4", size=(WIDTH, HEIGHT), crf=20):
    """At 4 frames a second."""
    file = io.BytesIO()
    with av.open(file, "w", container) as output:
        options = {"crf": str(crf), "preset": "veryfast"} if "26" in codec else {}
        stream = output.add_stream(codec, 4, options)
        stream.width, stream.height = size
        for rgb in frames:
            small = cv2.resize(rgb, size, interpolation=cv2.INTER_AREA)
            output.mux(stream.encode(av.VideoFrame.from_ndarray(small, "rgb24")))
        output.mux(stream.encode(None))
    return file.getvalue()
