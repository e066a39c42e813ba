# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""List a plain MP4's packets from its sample table, without reading them.

Demuxing costs a call, a copy and a change of GIL for every packet, which on a
long clip outweighs decoding the sample. The table (ISO/IEC 14496-12, 8.6 and 8.7)
is read as arrays, and used only if FFmpeg's own reading of it agrees.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt

from vllm.multimodal.sources.mp4_boxes import child_boxes, find_box

from ..bitstreams.base import Ints

# An edit hides packets at the ends, no further in than pictures are reordered.
_CHECKED_AT_EACH_END = 20


@dataclass(frozen=True)
class SampleTable:
    starts: Ints
    sizes: Ints
    stamps: Ints
    durations: Ints
    is_keyframe: npt.NDArray[np.bool_]


def entry_count(table: memoryview) -> int:
    return int.from_bytes(table[4:8])


def _rows(table: memoryview, columns: int, dtype: str = ">i4") -> Ints:
    count = columns * entry_count(table)
    return np.frombuffer(table, dtype, count, 8).astype(np.int64).reshape(-1, columns)


def _expand(values: Ints, counts: Ints, total: int) -> Ints:
    if (counts < 0).any() or counts.sum() != total:
        raise ValueError("The table does not have one value for each item.")
    return np.repeat(values, counts)


def read_samples(table: memoryview, count: int) -> SampleTable:
    size_box = find_box(table, b"stsz")
    if constant := int.from_bytes(size_box[4:8]):
        sizes = np.full(count, constant)
    else:
        sizes = _rows(size_box[4:], 1)[:, 0]
    if len(sizes) != count:
        raise ValueError("The table does not have one size for each sample.")
    wide = find_box(table, b"co64")
    chunks = (
        _rows(wide, 1, ">i8") if wide else _rows(find_box(table, b"stco"), 1, ">u4")
    )[:, 0]
    first_chunks, per_chunk, _ = _rows(find_box(table, b"stsc"), 3).T
    per_chunk = _expand(
        per_chunk, np.diff(first_chunks, append=len(chunks) + 1), len(chunks)
    )
    # A sample lies behind those before it in its chunk.
    before = np.cumsum(sizes) - sizes
    firsts = _expand(np.cumsum(per_chunk) - per_chunk, per_chunk, count)
    starts = np.repeat(chunks, per_chunk) + before - before[firsts]

    counts, values = _rows(find_box(table, b"stts"), 2).T
    durations = _expand(values, counts, count)
    stamps = np.cumsum(durations) - durations
    if delays := find_box(table, b"ctts"):
        counts, values = _rows(delays, 2).T
        stamps += _expand(values, counts, count)

    is_keyframe = np.ones(count, bool)
    if sync := find_box(table, b"stss"):
        is_keyframe = np.isin(np.arange(1, count + 1), _rows(sync, 1))
    return SampleTable(starts, sizes, stamps - stamps.min(), durations, is_keyframe)


def find_track(file: memoryview, track_id: int) -> memoryview:
    for track in child_boxes(find_box(file, b"moov"), b"trak"):
        header = find_box(track, b"tkhd")
        at = 20 if header[:1] == b"\x01" else 12
        if int.from_bytes(header[at : at + 4]) == track_id:
            return track
    return file[:0]


def read_sample_table(data: bytes, stream: Any) -> SampleTable | None:
    """None for a file that is trimmed, spliced, fragmented or cut short."""
    file, entries = memoryview(data), stream.index_entries
    track = find_track(file, stream.id)
    table = find_box(track, b"mdia/minf/stbl")
    if (
        not 0 < len(entries) == stream.frames
        or stream.start_time is None
        or find_box(file, b"moov/mvex")
        or entry_count(find_box(track, b"edts/elst")) > 1
        or entry_count(find_box(table, b"stsd")) != 1
    ):
        return None
    try:
        samples = read_samples(table, len(entries))
    except ValueError:
        return None
    starts, sizes = samples.starts, samples.sizes
    if not ((starts >= 0) & (sizes > 0) & (starts <= len(data) - sizes)).all():
        return None
    if (samples.durations <= 0).any():
        return None  # FFmpeg has its own repairs for these.
    numbers = range(len(entries))
    for n in (*numbers[:_CHECKED_AT_EACH_END], *numbers[-_CHECKED_AT_EACH_END:]):
        entry = entries[n]
        ours = (starts[n], sizes[n], samples.is_keyframe[n], False)
        if (entry.pos, entry.size, entry.is_keyframe, entry.is_discard) != ours:
            return None
    return samples
