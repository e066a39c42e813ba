# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""List the packets of all of a video's parts as one stream's, on one clock."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from vllm.multimodal.prepare.stream_format import StreamFormat
from vllm.multimodal.sources.byte_source import Range
from vllm.multimodal.sources.clock import RESTARTING_FORMATS, SPLICE_SECONDS, restarts

from ..bitstreams.base import ENTRY, Bitstream
from ..containers.describe import format_of
from ..containers.joined import VideoFile
from ..errors import IndexMismatchError, InvalidVideoError
from .packets import Packets, first_configuration, scan_packets


class Part(NamedTuple):
    extent: Range
    rows: range
    """The numbers of its packets."""
    second_fields: frozenset[int]
    """As in `Packets`."""


def _jumps(packets: Packets, tick: float) -> bool:
    is_stamped = ~np.isnan(packets.stamps)
    stamps = packets.stamps[is_stamped] * tick
    has_long_step = (np.diff(stamps) > SPLICE_SECONDS).any()
    return bool(has_long_step or restarts(stamps, packets.is_keyframe[is_stamped]).size)


def _settings(format_: StreamFormat, configuration: bytes) -> object:
    """A transport stream's packets carry their own."""
    if format_.container == "mpegts":
        return format_.codec
    return replace(format_, stream_index=0, is_first_video=True), configuration


def _on_the_clock(
    packets: Packets, file: VideoFile, extent: Range, own_tick: float, tick: float
) -> Packets:
    """With the timestamps in `tick`s, and the extents in the whole file."""
    if (shifts := file.shifts(extent)) is None:
        return packets
    count = len(packets.flags) + len(packets.second_fields)
    shifts = np.delete(shifts.take(range(count), mode="clip"), [*packets.second_fields])
    # A piece that begins between keyframes lacks the pictures that it refers to.
    moves = np.diff(shifts, prepend=shifts[0] if not extent[0] else np.nan) != 0
    orphans = np.flatnonzero(moves & (packets.flags & ENTRY == 0)).tolist()
    return replace(
        packets,
        stamps=np.rint((packets.stamps * own_tick + shifts) / tick),
        durations=np.rint(packets.durations * own_tick / tick).astype(np.int64),
        extents=None if packets.extents is None else packets.extents + [extent[0], 0],
        suspect=(*packets.suspect, *orphans),
    )


def _joined(scans: list[Packets], parts: list[Part]) -> Packets:
    def column(name: str) -> Any:
        arrays = [getattr(scan, name) for scan in scans]
        return None if any(a is None for a in arrays) else np.concatenate(arrays)

    def rows(name: str) -> tuple[int, ...]:
        pairs = zip(scans, parts)
        return tuple(part.rows[n] for scan, part in pairs for n in getattr(scan, name))

    names = [
        "flags",
        "stamps",
        "durations",
        "is_keyframe",
        "is_discarded",
        "extents",
        "places",
    ]
    return Packets(
        **{name: column(name) for name in names},
        is_cut=any(scan.is_cut for scan in scans),
        damaged=rows("damaged"),
        suspect=rows("suspect"),
    )


def _without_seams(packets: Packets) -> Packets:
    """Where segments of MPEG-TS meet, FFmpeg misses a count and suspects a loss."""
    is_keyframe = packets.is_keyframe
    lost = (n for n in packets.suspect if n < len(is_keyframe))
    return replace(
        packets, suspect=tuple(n for n in lost if not is_keyframe[n : n + 3].any())
    )


def scan_parts(
    file: VideoFile,
    kind: type[Bitstream],
    first: tuple[Any, Any, StreamFormat],
    probe: bool,
) -> tuple[Bitstream, Packets, list[Part]]:
    """`first` has the first part's bytes, its open stream and its format."""
    data, stream, format_ = first
    start, tick = first_configuration(stream), float(stream.time_base or 0)
    bitstream, settings = kind(start[0]), _settings(format_, start[0])
    packets = _without_seams(scan_packets(data, stream, bitstream, start))
    if format_.container in RESTARTING_FORMATS and _jumps(packets, tick):
        file.read_clock()
    extent, *later = file.extents
    scans = [_on_the_clock(packets, file, extent, tick, tick)]
    parts = [Part(extent, range(len(packets.flags)), packets.second_fields)]
    for extent in later:
        before = parts[-1].rows.stop
        try:
            with file.open(extent, probe) as (data, stream):
                start, own_tick = first_configuration(stream), float(stream.time_base)
                if _settings(format_of(stream, data), start[0]) != settings:
                    raise IndexMismatchError("its parts have different formats")
                packets = scan_packets(data, stream, bitstream, start, before)
        except InvalidVideoError:
            raise IndexMismatchError("one of its parts cannot be read") from None
        scans.append(
            _on_the_clock(_without_seams(packets), file, extent, own_tick, tick)
        )
        rows = range(before, before + len(packets.flags))
        parts.append(Part(extent, rows, packets.second_fields))
    return bitstream, _joined(scans, parts) if later else scans[0], parts
