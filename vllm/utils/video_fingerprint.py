# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Recognise a clip in another encoding, and tell it from one that is nearly like it.

A hash of 64 bits gives every window of a still camera the same value. A fingerprint
holds the clip's mean picture, and where and when the frames depart from it. Two are
the same only if all their parts are, so one small difference is enough.

A server makes fingerprints, and its clients compare them.
"""

import zlib
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt
import pybase64

_Bytes = npt.NDArray[np.uint8]

SIDE = 128
"""Frames are shrunk to so many spots each way."""

LIGHT_SHIFT = 2
"""By how many levels another encoding may be lighter or darker all over."""

# Outputs keep fingerprints, so another layout needs another prefix.
_PREFIX = "1:"
_LIGHT, _COLOUR, _PARTS, _BANDS = 32, 16, 8, 32
_WELL_LIT, _MOST_GAIN = 100, 4
# The share of each of these that an encoder may get wrong.
_OF_DEPARTURE, _OF_CONTRAST, _OF_COLOUR = 0.3, 0.15, 0.15
_OF_EDGE, _OF_MOVE = 0.06, 0.03
# A mean over many spots and frames is so much more exact than one spot.
_MEAN_WEIGHT = 2.5
_FULL_SIZE, _MOST_SMALLNESS = 400, 3
_SHAPES = (
    (_LIGHT, _LIGHT),
    (_LIGHT, _LIGHT),
    (2, _COLOUR, _COLOUR),
    (_PARTS, 2, _BANDS),
)
_SIZES = [int(np.prod(shape)) for shape in _SHAPES]


def gain_for(brightest: float) -> float:
    """By how much to magnify the differences in a dark clip, where all are small."""
    return _WELL_LIT / min(max(brightest, _WELL_LIT / _MOST_GAIN), _WELL_LIT)


def _means(planes: npt.NDArray[np.floating], side: int) -> npt.NDArray[np.floating]:
    step = planes.shape[-1] // side
    return planes.reshape(*planes.shape[:-2], side, step, side, step).mean((-3, -1))


def _departures(planes: _Bytes, mean: _Bytes) -> _Bytes:
    """In each part of the time, how far the spots of each band get from `mean`."""
    count, parts = planes.shape[1], []
    for part in range(_PARTS):
        start = part * count // _PARTS
        frames = planes[:, start : max(start + 1, (part + 1) * count // _PARTS)]
        above, below = np.maximum(frames.max(1), mean), np.minimum(frames.min(1), mean)
        far = np.maximum(above - mean, mean - below)
        # Encoders keep colour much less exactly than light.
        spots = np.maximum(far[0], far[1:].max(0) // 2)
        parts.append([spots.max(axis).reshape(_BANDS, -1).max(1) for axis in (1, 0)])
    return np.array(parts)


@dataclass(frozen=True, eq=False)
class Fingerprint:
    light: _Bytes
    contrast: _Bytes
    """Between the spots of each cell of `light`. It shows a speck that stays put."""
    colour: _Bytes
    departures: _Bytes
    size: int
    """The side of a square with as many pixels as the file's pictures."""

    @classmethod
    def of(cls, planes: _Bytes, pixels: int) -> "Fingerprint":
        """`planes` are Y, Cr and Cb, each with every frame at `SIDE` by `SIDE`."""
        mean = planes.sum(1, np.uint32).astype(np.float32) / planes.shape[1]
        light, colour, spots = (
            values.round().astype(np.uint8)
            for values in (_means(mean[0], _LIGHT), _means(mean[1:], _COLOUR), mean)
        )
        size = min(round(pixels**0.5), _FULL_SIZE)
        cells = spots[0].reshape(_LIGHT, SIDE // _LIGHT, _LIGHT, -1).swapaxes(1, 2)
        # Its lowest bits are noise, and would not compress.
        contrast = np.ptp(cells.reshape(_LIGHT, _LIGHT, -1), axis=2) // 4 * 4
        return cls(light, contrast, colour, _departures(planes, spots), size)

    def to_bytes(self) -> bytes:
        parts = (self.light, self.contrast, self.colour, self.departures)
        return b"".join(part.tobytes() for part in parts) + self.size.to_bytes(2)

    @classmethod
    def from_bytes(cls, data: bytes) -> "Fingerprint":
        parts = np.split(np.frombuffer(data[:-2], np.uint8), np.cumsum(_SIZES[:-1]))
        light, contrast, colour, departures = map(np.reshape, parts, _SHAPES)
        return cls(
            light, contrast, colour, departures, max(1, int.from_bytes(data[-2:]))
        )

    def to_text(self) -> str:
        steps = np.diff(np.frombuffer(self.to_bytes(), np.uint8), prepend=np.uint8(0))
        return _PREFIX + pybase64.b64encode(zlib.compress(steps.tobytes())).decode()

    @classmethod
    def from_text(cls, text: object) -> "Fingerprint | None":
        """None unless `to_text` wrote it."""
        if not (isinstance(text, str) and text.startswith(_PREFIX)):
            return None
        try:
            packed = pybase64.b64decode(text.removeprefix(_PREFIX))
            steps = zlib.decompressobj().decompress(packed, 2 * sum(_SIZES))
            values = np.frombuffer(steps, np.uint8).cumsum(dtype=np.uint8)
            return cls.from_bytes(values.tobytes())
        except (ValueError, zlib.error):
            return None

    def phash(self) -> str:
        """The usual perceptual hash of the mean picture, as 16 hexadecimal digits."""
        waves = np.cos(np.pi * np.outer(range(8), np.arange(_LIGHT) + 0.5) / _LIGHT)
        lowest = (waves @ self.light @ waves.T).round(3)
        return np.packbits(lowest > np.median(lowest)).tobytes().hex()

    def quarters(self) -> list[float]:
        """The mean light of the picture's quarters, by which to look it up."""
        return _means(self.light.astype(np.float32), 2).ravel().tolist()

    def difference(self, other: "Fingerprint") -> float:
        """The largest difference of any part, beyond what an encoder would explain.

        Encoders err most at edges, in what moves, and in small files.
        """
        light, contrast, colour, departures = (
            np.array(pair, np.float32)
            for pair in [
                (self.light, other.light),
                (self.contrast, other.contrast),
                (self.colour, other.colour),
                (self.departures, other.departures),
            ]
        )
        shared = departures.min(0)
        in_time = abs(departures[0] - departures[1]) - _OF_DEPARTURE * shared

        steps = light[0] - light[1]
        steps -= np.clip(np.median(steps), -LIGHT_SHIFT, LIGHT_SHIFT)
        edges = np.hypot(*np.gradient(light.mean(0)))
        moves = np.minimum.outer(*shared.max(0))
        in_light = abs(steps) - _OF_EDGE * edges - _OF_MOVE * moves

        vividness = abs(colour - 128).min(0)
        in_colour = abs(colour[0] - colour[1]) - _OF_COLOUR * vividness

        in_spots = abs(contrast[0] - contrast[1]) - _OF_CONTRAST * contrast.min(0)
        in_spots -= _OF_MOVE * moves

        smallness = np.clip(_FULL_SIZE / min(self.size, other.size), 1, _MOST_SMALLNESS)
        of_spots = max(in_time.max(), in_spots.max()) / smallness
        of_means = _MEAN_WEIGHT * max(in_light.max(), in_colour.max()) / smallness**0.5
        return round(float(max(0, of_spots, of_means) * gain_for(light.max())), 1)
