# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Tone-map a PQ or HLG photo as video is. Pillow would take its signal for sRGB."""

import struct
from collections.abc import Iterator
from contextlib import suppress
from io import BytesIO
from typing import Any, NamedTuple

import cv2
import numpy as np
from PIL import Image

from ..prepare.colour_tags import HLG, PQ
from ..prepare.cpu_tone import signal_to_bgr
from ..prepare.tone import STEPS, ToneMap
from ..sources.mp4_boxes import boxes_in, find_box

_STRIP_PIXELS = 1 << 16


class ColourTags(NamedTuple):
    """The code points of ITU-T H.273, as they hold for the decoded R'G'B'."""

    primaries: int
    transfer: int
    is_full_range: bool = True


def _item_properties(data: bytes) -> Iterator[tuple[bytes, memoryview]]:
    """Those of the primary image (ISO/IEC 23008-12, 9.3).

    A photo with a gain map is SDR, though it describes an HDR rendition too.
    """
    meta = find_box(memoryview(data), b"meta")[4:]
    primary = int.from_bytes(find_box(meta, b"pitm")[4:])
    properties = list(boxes_in(find_box(meta, b"iprp/ipco")))
    links = find_box(meta, b"iprp/ipma")
    id_bytes, link_bytes, at = 4 if links[0] else 2, 1 + (links[3] & 1), 8
    while at < len(links):
        item, count = int.from_bytes(links[at : at + id_bytes]), links[at + id_bytes]
        start = at + id_bytes + 1
        at = start + count * link_bytes
        for link in range(start, at, link_bytes) if item == primary else ():
            # The top bit says whether the property is essential.
            number = int.from_bytes(links[link : link + link_bytes])
            if number := number % (1 << 8 * link_bytes - 1):
                yield properties[number - 1]


def _of_heif(data: bytes) -> ColourTags | None:
    for kind, content in _item_properties(data):
        if kind == b"colr" and content[:4] == b"nclx":
            return ColourTags(*struct.unpack_from(">2H", content, 4))
    return None


def _of_png(data: bytes) -> ColourTags | None:
    at, kind = 8, b""
    while kind != b"IDAT":
        size, kind = struct.unpack_from(">I4s", data, at)
        if kind == b"cICP":
            return ColourTags(data[at + 8], data[at + 9], bool(data[at + 11]))
        at += size + 12
    return None


def _of_profile(profile: bytes) -> ColourTags | None:
    """Since version 4.4, an ICC profile may state the code points too."""
    table = profile[132 : 132 + 12 * int.from_bytes(profile[128:132])]
    for kind, at, _ in struct.iter_unpack(">4s2I", table):
        if kind == b"cicp":
            return ColourTags(profile[at + 8], profile[at + 9])
    return None


def hdr_tags(image: Image.Image, data: bytes) -> ColourTags | None:
    """None unless `data`, which is open as `image`, is coded in PQ or HLG."""
    read = {"AVIF": _of_heif, "HEIF": _of_heif, "PNG": _of_png}.get(image.format or "")
    for tags_of, source in ((read, data), (_of_profile, image.info.get("icc_profile"))):
        with suppress(IndexError, struct.error):
            tags = tags_of(source) if tags_of and source else None
            if tags and tags.transfer in (PQ, HLG):
                return tags
    return None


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
