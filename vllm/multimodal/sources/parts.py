# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Find the recordings in a file that was made by joining them end to end.

FFmpeg reads such a file by its first header alone. It then stops, or decodes the later
parts with the wrong settings. So each part is opened as a file of its own.
"""

from collections.abc import Iterable, Iterator
from itertools import islice, pairwise

from vllm.utils.mem_constants import MiB_bytes

from ..loading.waits import stop_if_cancelled
from . import ebml
from .byte_source import ByteSource, Content, Range, as_file
from .demuxing import opened
from .mp4_boxes import top_boxes, unindexed_boxes
from .programmes import changes_of, is_transport_stream, programmes_of
from .tracks import choose_streams

FLV_MAGIC = b"FLV\1"

_AVI = b"AVI "
_MAX_PARTS = 10_000
_SEARCHED_BYTES = MiB_bytes


class _Part(ByteSource):
    def __init__(self, whole: ByteSource, extent: Range) -> None:
        self._whole, self.size = whole, len(whole)
        self._narrow(extent)

    def _read(self, start: int, stop: int) -> bytes:
        return self._whole[start:stop]

    def prefetch(self, ranges: Iterable[Range]) -> None:
        at, size = self.offset, self.size
        self._whole.prefetch((at + min(a, size), at + min(b, size)) for a, b in ranges)


def part_of(data: Content, extent: Range) -> Content:
    if extent == (0, len(data)):
        return data
    return _Part(data, extent) if isinstance(data, ByteSource) else data[slice(*extent)]


def _search(data: Content, at: int, magic: bytes) -> Iterator[int]:
    while at < len(data):
        stop_if_cancelled()
        chunk, found = data[at : at + _SEARCHED_BYTES + len(magic) - 1], -1
        while (found := chunk.find(magic, found + 1)) >= 0:
            yield at + found
        at += _SEARCHED_BYTES


def _next_matroska(data: Content, after: int) -> int:
    """By a search, as a live or unfinished part does not state its true size."""
    for at in _search(data, after + 1, ebml.MAGIC):
        if any(kind in data[at : at + 64] for kind in (b"\x88matroska", b"\x84webm")):
            return at
    return len(data)


def _flv_starts(data: Content) -> Iterator[int]:
    for at in _search(data, 1, FLV_MAGIC):
        # The header's own size, and that of the tag before the first.
        if data[at + 5 : at + 13] == b"\0\0\0\x09\0\0\0\0":
            yield at


def _matroska_starts(data: Content) -> Iterator[int]:
    at = 0
    while True:
        end = ebml.stated_end(data, at)
        if end is None or (end != len(data) and data[end : end + 4] != ebml.MAGIC):
            end = _next_matroska(data, at)
        if end == len(data):
            return
        yield (at := end)


def _mp4_starts(data: Content) -> Iterator[int]:
    at = 0
    while True:
        end, has_movie = 0, False
        for kind, stop in unindexed_boxes(data, at):
            if kind == b"ftyp" and has_movie:
                break
            end, has_movie = stop, has_movie or kind == b"moov"
        else:
            return
        yield (at := end)


def _avi_starts(data: Content) -> Iterator[int]:
    """A file of over 1 GiB goes on in chunks of the kind `AVIX`."""
    at = 0
    while data[at : at + 4] == b"RIFF":
        if at and data[at + 8 : at + 12] == _AVI:
            yield at
        size = int.from_bytes(data[at + 4 : at + 8], "little")
        at += 8 + size + size % 2


def _transport_starts(data: Content, tracks: tuple[str, ...]) -> Iterator[int]:
    """A change in another channel of a multiplex does not part the one shown."""
    start, shown = 0, None
    for at, changed in changes_of(data):
        if at <= start:
            continue
        if shown is None:
            with opened(as_file(part := part_of(data, (start, at)))) as container:
                chosen = choose_streams(container, part, tracks) if container else ()
                ids = [stream.id for stream in chosen if stream]
            shown = programmes_of(part).get(ids[0]) if ids else None
        if shown is None or shown in changed:
            yield (start := at)
            shown = None


def needs_search(data: Content) -> bool:
    """Whether `find_parts` may have to read all of it."""
    if data[:4] == ebml.MAGIC:
        return ebml.stated_end(data) != len(data)
    if data[:4] == FLV_MAGIC:
        return True
    return not any(top_boxes(data)) and is_transport_stream(data)


def find_parts(data: Content, tracks: tuple[str, ...] = ()) -> list[Range]:
    """Where each part lies. A transport stream is parted only where its ids change."""
    if data[:4] == ebml.MAGIC:
        found = _matroska_starts(data)
    elif data[:4] == FLV_MAGIC:
        found = _flv_starts(data)
    elif data[8:12] == _AVI:
        found = _avi_starts(data)
    elif needs_search(data):
        found = _transport_starts(data, tracks)
    else:
        found = _mp4_starts(data)
    if len(starts := [0, *islice(found, _MAX_PARTS)]) > _MAX_PARTS:
        raise ValueError(f"The file is joined from more than {_MAX_PARTS} parts.")
    return list(pairwise([*starts, len(data)]))
