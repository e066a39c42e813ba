# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Tone-map a PQ or HLG photo as video is. Pillow would take its signal for sRGB."""

from io import BytesIO
from typing import Any

import cv2
import numpy as np
from PIL import Image

from ..prepare.cpu_tone import signal_to_bgr
from ..prepare.tone import STEPS, ToneMap
from ..sources.mp4_boxes import find_box
from .hdr_tags import ColourTags

_STRIP_PIXELS = 1 << 16


def _deep_samples(image: Image.Image, data: bytes) -> tuple[Any, int]:
    """R'G'B' in all its bits, and its largest value. Pillow keeps only 8."""
    samples, bits = None, 16
    if image.format == "HEIF":
        from pillow_heif import open_heif

        samples = np.asarray(open_heif(BytesIO(data), convert_hdr_to_8bit=False))
    elif image.format in ("AVIF", "PNG"):
        flags = (
            cv2.IMREAD_COLOR_RGB | cv2.IMREAD_ANYDEPTH | cv2.IMREAD_IGNORE_ORIENTATION
        )
        samples = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
        if image.format == "AVIF":
            codec = find_box(find_box(memoryview(data), b"meta")[4:], b"iprp/ipco/av1C")
            bits = 12 if int.from_bytes(codec[2:3]) & 0x20 else 10
    is_deep = samples is not None and samples.dtype == np.uint16 and samples.ndim == 3
    if samples is not None and is_deep and samples.shape[1::-1] == image.size:
        return samples[..., :3], 2**bits - 1
    return np.asarray(image.convert("RGB")), 255


def tone_mapped_photo(image: Image.Image, data: bytes, tags: ColourTags) -> Image.Image:
    """It keeps the alpha channel, and the EXIF data that turns it upright."""
    image.load()
    samples, white = _deep_samples(image, data)
    black, span = (
        (0, white) if tags.is_full_range else (16 * white / 256, 219 * white / 256)
    )
    tone = ToneMap.of(tags.transfer, tags.primaries)
    picture = np.empty(samples.shape, np.uint8)
    step = _STRIP_PIXELS // image.width + 1
    for top in range(0, image.height, step):
        signal = (samples[top : top + step] - np.float32(black)) * (STEPS / span)
        codes = signal.round().clip(0, STEPS).astype(np.uint16)
        signal_to_bgr(codes, tone, picture[top : top + step])
    result = Image.fromarray(cv2.cvtColor(picture, cv2.COLOR_BGR2RGB))
    if image.has_transparency_data:
        result.putalpha(image.convert("RGBA").getchannel("A"))
    result.info["exif"] = image.getexif().tobytes()
    return result
