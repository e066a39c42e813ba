# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Find the boxes of an MP4 file (ISO/IEC 14496-12, 4.2)."""

from collections.abc import Iterator

from .byte_source import HEAD_BYTES, ByteSource, Content

DESCRIPTIONS = b"mdia/minf/stbl/stsd"
"""The path from a track to its sample descriptions."""

MAX_TOP_BOXES = 100_000
"""A fragmented file has two for every few seconds."""

_MAX_BOXES = 1024
_MAX_MOVIE_BYTES = 256 << 20
_MAX_INDEX_BYTES = 32 + (12 << 16)
_AFTER_FRAGMENTS = (b"ftyp", b"mfra", b"moof", b"sidx", b"styp", b"free")
_TO_TABLES = b"moov/trak/mdia/minf/stbl".split(b"/")
_FIRST_BOXES = (b"ftyp", b"moov", b"mdat", b"free", b"skip", b"wide", b"pnot")
# Common encryption's sample entry, and FairPlay's.
_ENCRYPTED = {"video": (b"encv", b"drmi"), "audio": (b"enca", b"drms")}


def _boxes(
    data: memoryview | ByteSource, at: int, stop: int, most: int = _MAX_BOXES
) -> Iterator[tuple[bytes, int, int]]:
    """The kind of each box between two places, and where its content lies."""
    for _ in range(most):
        head = bytes(data[at : min(at + 16, stop)])
        size, start = int.from_bytes(head[:4]), at + 8
        if size == 1:
            size, start = int.from_bytes(head[8:]), at + 16
        if at + size < start:
            return
        yield head[4:8], start, min(at + size, stop)
        at += size


def boxes_in(parent: memoryview) -> Iterator[tuple[bytes, memoryview]]:
    """The kind and content of each child box."""
    boxes = _boxes(parent, 0, len(parent))
    return ((kind, parent[start:stop]) for kind, start, stop in boxes)


def child_boxes(parent: memoryview, kind: bytes) -> Iterator[memoryview]:
    """The content of each child box of one kind."""
    return (content for found, content in boxes_in(parent) if found == kind)


def find_box(parent: memoryview, path: bytes) -> memoryview:
    for kind in path.split(b"/"):
        parent = next(child_boxes(parent, kind), parent[:0])
    return parent


def top_boxes(data: Content, at: int = 0) -> Iterator[tuple[bytes, int]]:
    """The kind and the stated end of a file's boxes, which may lie past its own."""
    view = data if isinstance(data, ByteSource) else memoryview(data)
    is_mp4 = data[at + 4 : at + 8] in _FIRST_BOXES
    boxes = _boxes(view, at, 1 << 62, MAX_TOP_BOXES * is_mp4)
    return ((kind, stop) for kind, _, stop in boxes)


def _indexed_end(data: Content, start: int, stop: int) -> int:
    """Where the fragments end that a segment index lists (8.16.3)."""
    index = data[start : min(stop, start + _MAX_INDEX_BYTES)]
    width = 8 if index[:1] == b"\1" else 4
    entries = 16 + 2 * width
    gap = int.from_bytes(index[12 + width : 12 + 2 * width])
    places = range(entries, len(index), 12)[
        : int.from_bytes(index[entries - 2 : entries])
    ]
    return stop + gap + sum(int.from_bytes(index[n : n + 4]) % 2**31 for n in places)


def unindexed_boxes(data: Content, at: int) -> Iterator[tuple[bytes, int]]:
    """`top_boxes`, less the fragments that an index lists, which need not be read."""
    view = data if isinstance(data, ByteSource) else memoryview(data)
    for _ in range(MAX_TOP_BOXES * (data[at + 4 : at + 8] in _FIRST_BOXES)):
        if (box := next(_boxes(view, at, 1 << 62, 1), None)) is None:
            return
        kind, start, at = box
        if kind == b"sidx":
            end = _indexed_end(data, start, at)
            # An index may be wrong, or its file cut short.
            if end == len(data) or data[end + 4 : end + 8] in _AFTER_FRAGMENTS:
                at = end
        yield kind, at


def _movie(source: ByteSource) -> tuple[int, int] | None:
    """Where the content of `moov` lies."""
    is_mp4 = source[4:8] in _FIRST_BOXES
    for kind, start, stop in _boxes(source, 0, len(source)) if is_mp4 else ():
        if kind == b"moov":
            return start, min(stop, start + _MAX_MOVIE_BYTES)
    return None


def _without_tables(
    source: ByteSource, kind: bytes, start: int, stop: int, path: list[bytes]
) -> bytes:
    """A box, less the long tables at the end of `path`, which begins with it."""
    if stop - start <= HEAD_BYTES or kind == b"stsd":
        content = source[start:stop]
    elif [kind] == path[:1]:
        children = _boxes(source, start, stop)
        content = b"".join(_without_tables(source, *box, path[1:]) for box in children)
    else:
        content = source[start:stop] if path else b""
    return (8 + len(content)).to_bytes(4) + kind + content


def headers_of(data: Content) -> memoryview:
    """As much of a file as describes its tracks: an MP4's `moov`, or else its start.

    In a long recording, the tables that list each sample are left empty.
    """
    if not isinstance(data, ByteSource):
        return memoryview(data)
    if (movie := _movie(data)) is None:
        return memoryview(data[:HEAD_BYTES])
    data.prefetch([movie])  # FFmpeg will read it all, but piece by piece.
    return memoryview(_without_tables(data, b"moov", *movie, _TO_TABLES))


def has_encrypted_track(file: memoryview, modality: str) -> bool:
    """FFmpeg would decode such a track all the same, to noise."""
    return any(
        find_box(find_box(track, DESCRIPTIONS)[8:], kind)
        for track in child_boxes(find_box(file, b"moov"), b"trak")
        for kind in _ENCRYPTED[modality]
    )


def with_tables(source: ByteSource, track: memoryview) -> memoryview:
    """The whole of one track of `headers_of`."""
    for kind, start, stop in _boxes(source, *(_movie(source) or (0, 0))):
        if _without_tables(source, kind, start, stop, _TO_TABLES[1:])[8:] == track:
            return memoryview(source[start:stop])
    return track
