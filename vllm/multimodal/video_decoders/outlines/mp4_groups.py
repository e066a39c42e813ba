# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The groups of an MP4 or MOV, from its sample table and its edit list."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from vllm.multimodal.sources.byte_source import ByteSource, Range
from vllm.multimodal.sources.mp4_boxes import find_box, headers_of, with_tables

from ..bitstreams.base import CLOSED_ENTRY, Ints
from ..containers.mp4_table import SampleTable, entry_count, find_track, read_samples
from ..limits import check_packet_count
from ..planning.display_order import Bools
from ..planning.packets import Packets
from .groups import Listing, OutlineError

# An edit hides packets at the ends, no further apart than pictures are reordered.
_SHOWN_IN_A_ROW = 20


@dataclass
class Mp4Groups:
    extents: Ints
    stamps: Ints
    bounds: Ints
    """Each group's first packet, and then the number of packets."""
    key_stamps: Ints

    def bytes_to_list(self, group: int) -> Range:
        return 0, 0

    def list_packets(self, source: ByteSource, group: int) -> Listing:
        rows = slice(*self.bounds[group : group + 2])
        stamps = self.stamps[rows]
        return Listing(self.extents[rows], stamps, np.arange(len(stamps)) == 0)


def _shows_one_stretch(edits: memoryview) -> bool:
    """An empty edit before it only delays the start (ISO/IEC 14496-12, 8.6.6)."""
    first_time = edits[16:24] if edits[:1] == b"\x01" else edits[12:16]
    return entry_count(edits) <= 1 + (int.from_bytes(first_time, signed=True) == -1)


def _sample_table(source: ByteSource, stream: Any) -> SampleTable:
    headers = headers_of(source)
    track = with_tables(source, find_track(headers, stream.id))
    table = find_box(track, b"mdia/minf/stbl")
    if (
        not 0 < len(stream.index_entries) <= stream.frames
        or find_box(headers, b"moov/mvex")
        or not _shows_one_stretch(find_box(track, b"edts/elst"))
        or entry_count(find_box(table, b"stsd")) != 1
    ):
        raise OutlineError("it is fragmented or spliced")
    check_packet_count(stream.frames)
    try:
        return read_samples(table, stream.frames)
    except ValueError:
        raise OutlineError("its sample table is unusual") from None


def _hidden(entries: Any, extents: Ints) -> Bools:
    """What FFmpeg's reading of the edit hides. It must agree on where packets lie."""
    is_hidden = np.zeros(len(extents), bool)

    def walk(numbers: Iterable[int]) -> None:
        shown = 0
        for number in numbers:
            entry = entries[number]
            if [entry.pos, entry.size] != extents[number].tolist():
                raise OutlineError("FFmpeg reads its sample table in another way")
            is_hidden[number] = entry.is_discard
            shown = 0 if entry.is_discard else shown + 1
            if shown == _SHOWN_IN_A_ROW:
                return

    walk(range(len(extents)))
    walk(reversed(range(len(extents))))
    return is_hidden


def read_mp4_groups(
    source: ByteSource, stream: Any, first_packet: Any
) -> tuple[Mp4Groups, Packets]:
    """The groups, and all packets with the flags that the table implies."""
    table, entries = _sample_table(source, stream), stream.index_entries
    # FFmpeg leaves out the groups before an edit's start, and those after its end.
    first = int(np.argmax(table.starts == first_packet.pos))
    extents = np.stack([table.starts, table.sizes], 1)[first : first + len(entries)]
    is_present = extents.sum(1) <= len(source)
    extents = extents[: np.argmin(np.append(is_present, False))]
    rows = slice(first, first + len(extents))
    stamps, is_keyframe = table.stamps[rows], table.is_keyframe[rows]
    if not (
        is_keyframe[:1].any()
        and first_packet.pts is not None
        and (extents > 0).all()
        and (table.durations[rows][:-1] > 0).all()
    ):
        raise OutlineError("its sample table is unusual")
    stamps = stamps - stamps[0] + first_packet.pts
    keys = np.flatnonzero(is_keyframe)
    groups = Mp4Groups(extents, stamps, np.append(keys, len(stamps)), stamps[keys])
    return groups, Packets(
        flags=CLOSED_ENTRY * is_keyframe.astype(np.int64),
        stamps=stamps.astype(np.float64),
        durations=table.durations[rows],
        is_keyframe=is_keyframe,
        is_discarded=_hidden(entries, extents),
        extents=extents,
        is_cut=not is_present.all(),
    )
