# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Find the tags by which a photo says that it is coded in PQ or HLG."""

import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from PIL import Image

from ..prepare.colour_tags import HLG, PQ
from ..sources.mp4_boxes import boxes_in, find_box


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
