# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""What MP4 and Matroska say of a video track that PyAV does not always report."""

import struct
from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from itertools import islice
from typing import Any

from vllm.multimodal.prepare.stream_format import NO_MARGINS, Margins
from vllm.multimodal.sources.byte_source import Content
from vllm.multimodal.sources.mp4_boxes import DESCRIPTIONS, find_box, headers_of

from .mp4_table import find_track

UNREADABLE = (ArithmeticError, IndexError, StopIteration, ValueError, struct.error)
"""What reading a damaged or unusually placed header raises."""

_MAX_ELEMENTS = 1024
# Matroska's element ids (RFC 9559, 5.1).
_SEGMENT, _TRACKS, _TRACK_ENTRY, _VIDEO = 0x18538067, 0x1654AE6B, 0xAE, 0xE0
_CROPS = (0x54CC, 0x54BB, 0x54DD, 0x54AA)
# The size of a visual sample entry's own fields (ISO/IEC 14496-12, 12.1.3).
_ENTRY_FIELD_BYTES = 78


def elements(parent: memoryview, wanted: int) -> Iterator[memoryview]:
    """The content of each child of one kind, in Matroska."""
    at = 0
    for _ in range(_MAX_ELEMENTS):
        if at >= len(parent):
            return
        size_at = at + 9 - parent[at].bit_length()
        length = 9 - parent[size_at].bit_length()
        kind, start = int.from_bytes(parent[at:size_at]), size_at + length
        at = start + int.from_bytes(parent[size_at:start]) - (1 << 7 * length)
        if kind == wanted:
            yield parent[start:at]


def matroska_video(file: memoryview, stream: Any) -> memoryview:
    tracks = next(elements(next(elements(file, _SEGMENT)), _TRACKS))
    videos = (v for t in elements(tracks, _TRACK_ENTRY) for v in elements(t, _VIDEO))
    number = sum(other.index < stream.index for other in stream.container.streams.video)
    return next(islice(videos, number, None))


def _clean_aperture(file: memoryview, stream: Any) -> Margins:
    entry = find_box(find_track(file, stream.id), DESCRIPTIONS)[8:]
    entry = entry[8 : int.from_bytes(entry[:4])]
    aperture = find_box(entry[_ENTRY_FIELD_BYTES:], b"clap")
    width, height, x, y = (Fraction(*n) for n in struct.iter_unpack(">iI", aperture))
    full_width, full_height = struct.unpack_from(">2H", entry, 24)
    left, top = (full_width - width) / 2 + x, (full_height - height) / 2 + y
    right, bottom = full_width - int(left + width), full_height - int(top + height)
    return int(left), int(top), right, bottom


def stated_margins(data: Content, stream: Any) -> Margins:
    file, container = headers_of(data), stream.container.format.name
    with suppress(*UNREADABLE):
        if container.startswith("mov"):
            return _clean_aperture(file, stream)
        if container.startswith("matroska"):
            video = matroska_video(file, stream)
            crops = (next(elements(video, kind), b"") for kind in _CROPS)
            left, top, right, bottom = map(int.from_bytes, crops)
            return left, top, right, bottom
    return NO_MARGINS
