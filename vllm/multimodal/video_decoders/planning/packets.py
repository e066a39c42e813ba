# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""List a video stream's packets, with what their headers say."""

from array import array
from dataclasses import dataclass
from itertools import chain, pairwise
from math import nan
from typing import Any

import numpy as np
import numpy.typing as npt

from ..limits import check_packet_count
from .bitstream import DISPOSABLE, Bitstream, Ints
from .container import IndexMismatchError, InvalidVideoError, demux
from .mp4_table import SampleTable, read_sample_table

_CHECK_EVERY = 4096


@dataclass(frozen=True)
class Packets:
    """One row for each packet, in decode order."""

    flags: Ints
    stamps: npt.NDArray[np.float64]
    durations: Ints
    is_keyframe: npt.NDArray[np.bool_]
    """The container's word for it."""
    is_discarded: npt.NDArray[np.bool_]
    extents: Ints | None
    is_cut: bool = False


def scan_packets(data: bytes, stream: Any, bitstream: Bitstream) -> Packets:
    check_packet_count(len(stream.index_entries))
    in_place = stream.container.format.name.startswith("mov") and bitstream.is_parsed
    if in_place and (table := read_sample_table(data, stream)):
        return _scan_table(data, stream, bitstream, table)
    return _scan_demuxed(data, stream, bitstream, in_place)


def _scan_table(
    data: bytes, stream: Any, bitstream: Bitstream, table: SampleTable
) -> Packets:
    file, extents = memoryview(data), np.stack([table.starts, table.sizes], 1)
    stand_ins = np.arange(len(extents))
    others = np.flatnonzero(~table.is_keyframe)
    stand_ins[others] = others[bitstream.stand_ins(data, *extents[others].T)]
    flags = np.zeros(len(extents), np.int64)
    scanned = np.unique(stand_ins)
    for number, (at, size) in zip(scanned.tolist(), extents[scanned].tolist()):
        is_keyframe = bool(table.is_keyframe[number])
        flags[number] = bitstream.scan(number, file[at : at + size], is_keyframe)
    if len(bitstream.formats) > 1:
        flags &= ~DISPOSABLE  # A stand-in may belong to another sequence.
    return Packets(
        flags=flags[stand_ins],
        stamps=(table.stamps + stream.start_time).astype(np.float64),
        durations=table.durations,
        is_keyframe=table.is_keyframe,
        is_discarded=np.zeros(len(flags), bool),
        extents=extents,
    )


def _scan_demuxed(
    data: bytes, stream: Any, bitstream: Bitstream, in_place: bool
) -> Packets:
    fields, stamps, is_cut = array("q"), array("d"), False
    pairs = pairwise(chain(demux(stream), [None]))
    for number, (packet, following) in enumerate(pairs):
        assert packet is not None
        if following is None and packet.is_corrupt:
            is_cut = True
            break
        if number % _CHECK_EVERY == 0:
            check_packet_count(number)
        view, at, is_keyframe = memoryview(packet), packet.pos or 0, packet.is_keyframe
        if is_keyframe:
            if number and packet.has_sidedata("new_extradata"):
                raise IndexMismatchError("its codec configuration changes")
            in_place = in_place and data.startswith(view[:64], at)
        flags, duration = (
            bitstream.scan(number, view, is_keyframe),
            packet.duration or 0,
        )
        fields.extend((flags, duration, is_keyframe, packet.is_discard, at, len(view)))
        stamps.append(nan if packet.pts is None else packet.pts)
    check_packet_count(len(stamps))
    if not stamps:
        raise InvalidVideoError("it has no frames")
    table = np.array(fields, np.int64).reshape(-1, 6)
    return Packets(
        flags=table[:, 0],
        stamps=np.array(stamps),
        durations=table[:, 1],
        is_keyframe=table[:, 2] != 0,
        is_discarded=table[:, 3] != 0,
        extents=table[:, 4:] if in_place else None,
        is_cut=is_cut,
    )
