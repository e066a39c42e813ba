# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Bring a grey image of more than 8 bits to 8. Pillow's `convert` only clips it."""

import numpy as np
import numpy.typing as npt
from PIL import Image
from PIL.ExifTags import Base as Tag

_SIGNED = 2
_WHITE_IS_ZERO = 0


def is_deep_grey(mode: str) -> bool:
    return mode in ("I", "F") or mode.startswith("I;16")


def _white_level(image: Image.Image, levels: npt.NDArray[np.float32]) -> float:
    tags = getattr(image, "tag_v2", {})
    bits = tags.get(Tag.BitsPerSample, (32,))[0]
    if bits <= 16:
        is_signed = _SIGNED in tags.get(Tag.SampleFormat, ())
        return 2 ** (bits - is_signed) - 1
    if image.mode.startswith("I;16") or image.format == "PPM" and image.mode == "I":
        return 65535
    # Samples of 32 bits have no agreed white. Take the least usual one that fits.
    peak = float(levels.max(initial=0))
    if image.mode == "F" and peak < 2:
        return 1
    return 255 if peak < 256 else max(peak, 65535)


def to_8_bits(image: Image.Image) -> Image.Image:
    """A deep grey image in mode L, or in LA if one of its levels is transparent."""
    levels = np.nan_to_num(np.array(image, np.float32), copy=False, posinf=0, neginf=0)
    transparent = image.info.get("transparency")
    alpha = None if transparent is None else Image.fromarray(levels != transparent)

    levels *= 255 / _white_level(image, levels)
    grey = levels.round(out=levels).clip(0, 255, out=levels).astype(np.uint8)
    tags = getattr(image, "tag_v2", {})
    if tags.get(Tag.PhotometricInterpretation) == _WHITE_IS_ZERO:
        grey = 255 - grey

    result = Image.fromarray(grey)
    result.info = {k: v for k, v in image.info.items() if k != "transparency"}
    if alpha is not None:
        result.putalpha(alpha)
    return result
