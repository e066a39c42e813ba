# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Find the boxes of an MP4 file (ISO/IEC 14496-12, 4.2)."""

from collections.abc import Iterator

DESCRIPTIONS = b"mdia/minf/stbl/stsd"
"""The path from a track to its sample descriptions."""

_MAX_BOXES = 1024
# Common encryption's sample entry, and FairPlay's.
_ENCRYPTED = {"video": (b"encv", b"drmi"), "audio": (b"enca", b"drms")}


def child_boxes(parent: memoryview, kind: bytes) -> Iterator[memoryview]:
    """The content of each child box of one kind."""
    at = 0
    for _ in range(_MAX_BOXES):
        size, start = int.from_bytes(parent[at : at + 4]), at + 8
        if size == 1:
            size, start = int.from_bytes(parent[at + 8 : at + 16]), at + 16
        if at + size < start:
            return
        if parent[at + 4 : at + 8] == kind:
            yield parent[start : at + size]
        at += size


def find_box(parent: memoryview, path: bytes) -> memoryview:
    for kind in path.split(b"/"):
        parent = next(child_boxes(parent, kind), parent[:0])
    return parent


def has_encrypted_track(file: memoryview, modality: str) -> bool:
    """FFmpeg would decode such a track all the same, to noise."""
    return any(
        find_box(find_box(track, DESCRIPTIONS)[8:], kind)
        for track in child_boxes(find_box(file, b"moov"), b"trak")
        for kind in _ENCRYPTED[modality]
    )
