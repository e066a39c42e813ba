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
from vllm.multimodal.sources.ebml import SEGMENT, element_at
from vllm.multimodal.sources.mp4_boxes import DESCRIPTIONS, find_box, headers_of

from .mp4_table import find_track

UNREADABLE = (ArithmeticError, IndexError, StopIteration, ValueError, struct.error)
"""What reading a damaged or unusually placed header raises."""

_MAX_ELEMENTS = 1024
# Matroska's element ids (RFC 9559, 5.1).
_TRACKS, _TRACK_ENTRY, _VIDEO = 0x1654AE6B, 0xAE, 0xE0
_MAPPING, _MAPPING_TYPE, _MAPPING_DATA = 0x41E4, 0x41E7, 0x41ED
_CROPS = (0x54CC, 0x54BB, 0x54DD, 0x54AA)
# The size of a visual sample entry's own fields (ISO/IEC 14496-12, 12.1.3).
_ENTRY_FIELD_BYTES = 78
_DOLBY_VISION = (b"dvcC", b"dvvC", b"dvwC")


def elements(parent: memoryview, wanted: int) -> Iterator[memoryview]:
    """The content of each child of one kind, in Matroska."""
    at = 0
    for _ in range(_MAX_ELEMENTS):
        if at >= len(parent):
            return
        kind, start, stop = element_at(parent, at)
        if kind == wanted:
            yield parent[start:stop]
        at = stop or len(parent)


def _matroska_track(file: memoryview, stream: Any) -> memoryview:
    tracks = elements(
        next(elements(next(elements(file, SEGMENT)), _TRACKS)), _TRACK_ENTRY
    )
    videos = (track for track in tracks if list(elements(track, _VIDEO)))
    number = sum(other.index < stream.index for other in stream.container.streams.video)
    return next(islice(videos, number, None))


def matroska_video(file: memoryview, stream: Any) -> memoryview:
    return next(elements(_matroska_track(file, stream), _VIDEO))


def _sample_entry(file: memoryview, stream: Any) -> memoryview:
    entry = find_box(find_track(file, stream.id), DESCRIPTIONS)[8:]
    return entry[8 : int.from_bytes(entry[:4])]


def _dolby_vision_records(file: memoryview, stream: Any) -> Iterator[memoryview]:
    if (container := stream.container.format.name).startswith("mov"):
        boxes = _sample_entry(file, stream)[_ENTRY_FIELD_BYTES:]
        yield from filter(None, (find_box(boxes, kind) for kind in _DOLBY_VISION))
    elif container.startswith("matroska"):
        for mapping in elements(_matroska_track(file, stream), _MAPPING):
            if bytes(next(elements(mapping, _MAPPING_TYPE), b"")) in _DOLBY_VISION:
                yield from elements(mapping, _MAPPING_DATA)


def needs_dolby_vision(file: memoryview, stream: Any) -> bool:
    """Whether its pictures are in Dolby's own colour space, and no usual one.

    So it is in profile 5, and in the later ones that name no compatible signal.
    """
    if stream.codec_context.codec.canonical_name in ("av1", "hevc"):
        with suppress(*UNREADABLE):
            for record in _dolby_vision_records(file, stream):
                profile, compatibility = record[2] >> 1, record[4] >> 4
                return profile == 5 or (profile in (10, 20) and not compatibility)
    return False


def _clean_aperture(file: memoryview, stream: Any) -> Margins:
    entry = _sample_entry(file, stream)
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
