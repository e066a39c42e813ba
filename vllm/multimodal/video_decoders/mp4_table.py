# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""List a plain MP4's packets from its sample table, without reading them.

Demuxing costs a call, a copy and a change of GIL for every packet, which on a
long clip outweighs decoding the sample. FFmpeg has already parsed the table and
exposes all of it but the display offsets, so only those are read here
(ISO/IEC 14496-12, 8.6.1).
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import numpy.typing as npt

from .container import PacketRecord

_MAX_BOXES = 1024


def _boxes(parent: memoryview, kind: bytes) -> Iterator[memoryview]:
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


def _find(parent: memoryview, path: bytes) -> memoryview:
    for kind in path.split(b"/"):
        parent = next(_boxes(parent, kind), parent[:0])
    return parent


def _entry_count(table: memoryview) -> int:
    return int.from_bytes(table[4:8])


def _expand(table: memoryview, samples: int) -> npt.NDArray[np.int64] | None:
    """A run-length table, if it has exactly one value for each sample."""
    count = _entry_count(table)
    if len(table) < 8 + 8 * count:
        return None
    runs = np.frombuffer(table, ">i4", 2 * count, 8).astype(np.int64).reshape(-1, 2)
    is_sound = (runs[:, 0] >= 0).all() and runs[:, 0].sum() == samples
    return np.repeat(runs[:, 1], runs[:, 0]) if is_sound else None


def _track(file: memoryview, track_id: int) -> memoryview:
    for track in _boxes(_find(file, b"moov"), b"trak"):
        header = _find(track, b"tkhd")
        at = 20 if header[:1] == b"\x01" else 12
        if int.from_bytes(header[at : at + 4]) == track_id:
            return track
    return file[:0]


def read_sample_table(data: bytes, stream: Any) -> Iterator[PacketRecord] | None:
    """None for a file that is trimmed, spliced, fragmented or cut short."""
    file, entries = memoryview(data), stream.index_entries
    track = _track(file, stream.id)
    table = _find(track, b"mdia/minf/stbl")
    if (
        not 0 < len(entries) == stream.frames
        or stream.start_time is None
        or _find(file, b"moov/mvex")
        or _entry_count(_find(track, b"edts/elst")) > 1
        or _entry_count(_find(table, b"stsd")) != 1
    ):
        return None
    durations = _expand(_find(table, b"stts"), len(entries))
    offsets = _find(table, b"ctts")
    delays = _expand(offsets, len(entries)) if offsets else 0
    if durations is None or delays is None:
        return None

    rows = [(e.pos, e.size, e.timestamp, e.is_keyframe, e.is_discard) for e in entries]
    starts, sizes, stamps, keyframes, hidden = np.array(rows, np.int64).T
    is_whole = (starts >= 0) & (sizes > 0) & (starts + sizes <= len(data))
    if not is_whole.all() or hidden.any():
        return None
    stamps = stamps + delays
    stamps += stream.start_time - stamps.min()
    columns = (starts, sizes, keyframes, stamps, durations)
    return (
        (file[at : at + size], at, is_keyframe == 1, stamp, duration, False)
        for at, size, is_keyframe, stamp, duration in zip(*(c.tolist() for c in columns))
    )
