# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""How PQ and HLG pictures become ordinary ones, as tables for the CPU and the GPU.

Light is computed as in ITU-R BT.2100, for a display of 1000 cd/m². The EETF of Report
BT.2390 compresses its luminance to SDR's white of 203 cd/m². The result has sRGB's
primaries, and is coded as SDR video is (BT.1886), so that the two look alike.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
import numpy.typing as npt

from .colour_tags import LUMA_WEIGHTS, PQ, UNTAGGED

Floats = npt.NDArray[np.floating]

STEPS = 4095
"""A table's entry for a value of 1. Each has an entry for every 16-bit number."""
CODING_STEPS = 65535

_PEAK, _WHITE = 1000, 203
_BT_709, _BT_2020 = 1, 9
# Red, green and blue as x and y, by their number in H.273. All have D65 as white.
_PRIMARIES = {
    _BT_709: ((0.64, 0.33), (0.30, 0.60), (0.15, 0.06)),
    _BT_2020: ((0.708, 0.292), (0.170, 0.797), (0.131, 0.046)),
    12: ((0.680, 0.320), (0.265, 0.690), (0.150, 0.060)),
}
_D65 = (0.3127, 0.3290)
_M1, _M2 = 2610 / 16384, 2523 / 32
_C1, _C2, _C3 = 3424 / 4096, 2413 / 128, 2392 / 128


def _pq_signal(nits: Floats) -> Floats:
    power = (nits / 10000) ** _M1
    return ((_C1 + _C2 * power) / (1 + _C3 * power)) ** _M2


def _pq_nits(signal: Floats) -> Floats:
    root = signal ** (1 / _M2)
    return 10000 * (np.maximum(root - _C1, 0) / (_C2 - _C3 * root)) ** (1 / _M1)


def _hlg_scene_light(signal: Floats) -> Floats:
    bright = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
    return np.where(signal <= 0.5, signal**2 / 3, bright)


def compressed(nits: Floats) -> Floats:
    """The EETF: unchanged up to its knee, and then a spline that ends at white."""
    peak, white = _pq_signal(np.array([_PEAK, _WHITE]))
    signal, top = np.minimum(_pq_signal(nits) / peak, 1), white / peak
    knee = 1.5 * top - 0.5
    t = (signal - knee) / (1 - knee)
    rise = (3 - 2 * t) * t**2
    spline = knee + (top - knee) * rise + (1 - knee) * t * (1 - t) ** 2
    return _pq_nits(peak * np.where(signal < knee, signal, spline))


def _to_xyz(primaries: int) -> Floats:
    x, y = np.transpose([*_PRIMARIES.get(primaries, _PRIMARIES[_BT_2020]), _D65])
    columns = np.array([x, y, 1 - x - y]) / y
    return columns[:, :3] * np.linalg.solve(columns[:, :3], columns[:, 3])


@dataclass(frozen=True, eq=False)
class ToneMap:
    """A pixel's R'G'B' goes through these in turn."""

    light: Floats
    """Linear light, by each channel's signal."""
    luminance: Floats
    """The weights of that light's channels, times `STEPS` squared."""
    gain: Floats
    """What the light is multiplied by, by the square root of that sum."""
    gamut: Floats
    """The matrix to sRGB's primaries."""
    coding: npt.NDArray[np.uint8]
    """The byte for each channel's result."""

    @classmethod
    @cache
    def of(cls, transfer: int, primaries: int) -> "ToneMap":
        entries = np.arange(1 << 16)
        signal = np.minimum(entries / STEPS, 1)
        luminance = (np.maximum(entries, 0.5) / STEPS) ** 2
        light: Floats
        if transfer == PQ:
            light, nits = _pq_nits(signal) / _PEAK, _PEAK * luminance
        else:
            light, nits = _hlg_scene_light(signal), _PEAK * luminance**1.2
        to_xyz = _to_xyz(primaries)
        tables = (
            light,
            to_xyz[1:2] * STEPS**2,
            CODING_STEPS * compressed(nits) / _WHITE / luminance,
            np.linalg.solve(_to_xyz(_BT_709), to_xyz),
        )
        light, weights, gain, gamut = (
            np.array(t, np.float32, order="C") for t in tables
        )
        coding = np.rint(255 * (entries / CODING_STEPS) ** (1 / 2.4)).astype(np.uint8)
        return cls(light, weights, gain, gamut, coding)


def signal_matrix(colorspace: int, is_full_range: bool, depth: int) -> Floats:
    """From Y'CbCr of `depth` bits, and a 1, to R'G'B' in `STEPS`."""
    is_tagged = colorspace in LUMA_WEIGHTS and colorspace != UNTAGGED
    kr, kb = LUMA_WEIGHTS[colorspace if is_tagged else _BT_2020]
    luma = np.array([kr, 1 - kr - kb, kb])
    blue, red = ([0, 0, 1] - luma) / (2 - 2 * kb), ([1, 0, 0] - luma) / (2 - 2 * kr)
    unit = 1 << depth - 8
    spans = 256 * unit - 1 if is_full_range else np.multiply([219, 224, 224], unit)
    matrix = np.linalg.inv(np.array([luma, blue, red])) * STEPS / spans
    zero = np.multiply([0 if is_full_range else 16, 128, 128], unit)
    return np.column_stack([matrix, -matrix @ zero]).astype(np.float32)
