# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The HDR signal of an SDR colour, by the standards' own formulas."""

import numpy as np

# From ITU-R BT.2087, for linear light.
BT709_TO_BT2020 = [
    [0.6274, 0.3293, 0.0433],
    [0.0691, 0.9195, 0.0114],
    [0.0164, 0.0880, 0.8956],
]
BT2020_LUMA = np.array([0.2627, 0.6780, 0.0593])


def hdr_signal(rgb, transfer):
    """SDR bytes as BT.2100's R'G'B', with their white at 203 cd/m²."""
    nits = 203 * (np.asarray(rgb) / 255) ** 2.4 @ np.transpose(BT709_TO_BT2020)
    if transfer == "smpte2084":
        y = (nits / 10000) ** 0.1593017578125
        return ((0.8359375 + 18.8515625 * y) / (1 + 18.6875 * y)) ** 78.84375
    luminance = np.maximum(nits @ BT2020_LUMA / 1000, 1e-12)[..., None]
    scene = nits / 1000 / luminance ** (1 / 6)
    bright = 0.17883277 * np.log(np.maximum(12 * scene, 1) - 0.28466892) + 0.55991073
    return np.where(scene <= 1 / 12, np.sqrt(3 * scene), bright)
