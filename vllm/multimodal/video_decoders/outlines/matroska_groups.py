# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The groups of a Matroska or WebM file, from its cues (RFC 9559).

Cues tell only where keyframes lie. The frames between them are taken to come at the
track's stated rate, and each group that is read must bear that out.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import av
import numpy as np

from vllm.multimodal.sources.byte_source import HEAD_BYTES, ByteSource, Range

from ..bitstreams.base import CLOSED_ENTRY, Ints
from ..limits import check_packet_count
from ..planning.packets import BLOCK_HEADER_BYTES, Packets
from .groups import Listing, OutlineError

_CLUSTER, _TIMESTAMP, _BLOCK_GROUP = 0x1F43B675, 0xE7, 0xA0
_BLOCK, _SIMPLE_BLOCK, _LACING = 0xA1, 0xA3, 0b110
# Two rounded timestamps, and the rate that was fitted to others.
_TOLERANCE_TICKS = 1.5
_WINDOW_BYTES = 1 << 20
_LONGEST_HEADER = 4 + 8 + 8


def _elements(
    source: ByteSource, at: int, stop: int
) -> Iterator[tuple[int, int, int, bytes]]:
    """The kind, start, size and first bytes of each element, inside clusters too.

    They end with the file, or at damage. Little is read beyond `stop`.
    """
    window, base = b"", at
    while at < len(source):
        if at + _LONGEST_HEADER > base + len(window):
            size = min(_WINDOW_BYTES, stop - at) if at < stop else HEAD_BYTES
            window, base = source[at : at + max(size, _LONGEST_HEADER)], at
        head = window[at - base : at - base + _LONGEST_HEADER].ljust(6, b"\0")
        size_at = 9 - head[0].bit_length()
        if size_at > 4 or not head[size_at]:
            return
        length = 9 - head[size_at].bit_length()
        kind, lead = int.from_bytes(head[:size_at]), size_at + length
        size = int.from_bytes(head[size_at:lead]) - (1 << 7 * length)
        if kind in (_CLUSTER, _BLOCK_GROUP):
            size = 0
        if not 0 <= size <= len(source) - at - lead:
            return
        yield kind, at + lead, size, head[lead : lead + size]
        at += lead + size


@dataclass
class MatroskaGroups:
    track: int
    """The first byte of each of its blocks."""
    clusters: Ints
    """Where each group's first cluster lies, and then the file's size."""
    key_stamps: Ints
    step: float

    def frames_at(self, stamps: Ints) -> Ints:
        places = (stamps - self.key_stamps[0]) / self.step
        frames = places.round().astype(np.int64)
        if (abs(places - frames) * self.step > _TOLERANCE_TICKS).any():
            raise OutlineError("its rate varies")
        return frames

    def stamps_of(self, frames: Ints) -> Ints:
        return self.key_stamps[0] + (frames * self.step).round().astype(np.int64)

    def bytes_to_list(self, group: int) -> Range:
        # The next keyframe may lie in the middle of its cluster.
        return int(self.clusters[group]), int(self.clusters[group + 1]) + HEAD_BYTES

    def list_packets(self, source: ByteSource, group: int) -> Listing:
        key, following = np.append(self.key_stamps[group : group + 2], np.inf)[:2]
        rows: list[tuple[int, int, int, int]] = []
        clock, is_damaged = 0, group + 1 < len(self.key_stamps)
        for kind, at, size, head in _elements(source, *self.bytes_to_list(group)):
            if kind == _TIMESTAMP:
                clock = int.from_bytes(head)
            is_block = kind in (_BLOCK, _SIMPLE_BLOCK) and size > BLOCK_HEADER_BYTES
            if not is_block or head[0] != self.track:
                continue
            stamp = clock + int.from_bytes(head[1:3], signed=True)
            if stamp >= following - _TOLERANCE_TICKS:
                is_damaged = stamp > following + _TOLERANCE_TICKS
                break
            if head[3] & _LACING or stamp >= 2**62:
                raise OutlineError("its blocks are unusual")
            if rows or abs(stamp - key) <= _TOLERANCE_TICKS:
                is_key = not rows or (kind == _SIMPLE_BLOCK and head[3] >= 0x80)
                start, size = at + BLOCK_HEADER_BYTES, size - BLOCK_HEADER_BYTES
                rows.append((start, size, stamp, is_key))
        table = np.array(rows, np.int64).reshape(-1, 4)
        stamps = self.stamps_of(self.frames_at(table[:, 2]))
        return Listing(table[:, :2], stamps, table[:, 3] != 0, is_damaged or not rows)


def _cues(source: ByteSource, stream: Any) -> tuple[Ints, Ints]:
    """Where the clusters of the keyframes lie, and the keyframes' timestamps."""
    try:
        stream.container.seek(0, stream=stream)  # FFmpeg reads the cues only now.
    except av.FFmpegError:
        raise OutlineError("it has no cues") from None
    cues = [(e.pos, e.timestamp) for e in stream.index_entries if e.is_keyframe]
    places, stamps = np.array(cues, np.int64).reshape(-1, 2).T
    clusters = np.append(places, len(source))
    sizes = np.diff(clusters)
    # Without cues, FFmpeg lists only the keyframes that it has come across.
    if len(cues) < 2 or sizes.min() < 0 or sizes[-1] > 4 * sizes[:-1].max() + (8 << 20):
        raise OutlineError("it has no cues")
    return clusters, stamps


def read_matroska_groups(
    source: ByteSource, stream: Any, first_packet: Any
) -> tuple[MatroskaGroups, Packets]:
    """The groups, and a packet for each frame, in display order."""
    clusters, stamps = _cues(source, stream)
    step = 1 / (float(stream.average_rate or np.inf) * float(stream.time_base))
    if step <= 4 * _TOLERANCE_TICKS or stamps[-1] - stamps[0] < step / 2:
        raise OutlineError("it states no usable rate")
    # The stated rate is rounded, and over hours it drifts from the cues.
    step = float(stamps[-1] - stamps[0]) / round((stamps[-1] - stamps[0]) / step)
    at = first_packet.pos or 0
    groups = MatroskaGroups(source[at : at + 1][0], clusters, stamps, step)
    keys = groups.frames_at(stamps)
    groups.key_stamps = groups.stamps_of(keys)

    source.prefetch(map(groups.bytes_to_list, (0, len(keys) - 1)))
    first, last = (groups.list_packets(source, n) for n in (0, len(keys) - 1))
    stored = next(source.read_each(first.extents[:1].tolist()), None)
    # A track may be stored compressed, or without its packets' first bytes.
    if stored != memoryview(first_packet) or last.is_damaged:
        raise OutlineError("its blocks are unusual")
    if first.stamps.min() < stamps[0]:
        raise OutlineError("it starts inside a group of pictures")
    count = int(groups.frames_at(last.stamps).max()) + 1
    check_packet_count(count)
    is_keyframe = np.isin(frames := np.arange(count), keys)
    return groups, Packets(
        flags=CLOSED_ENTRY * is_keyframe.astype(np.int64),
        stamps=groups.stamps_of(frames).astype(np.float64),
        durations=np.full(count, round(step)),
        is_keyframe=is_keyframe,
        is_discarded=np.zeros(count, bool),
        extents=None,
    )
