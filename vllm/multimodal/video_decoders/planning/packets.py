# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""List a video stream's packets, with what their headers say."""

from array import array
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice, pairwise
from math import nan
from typing import Any

import numpy as np
import numpy.typing as npt

from vllm.multimodal.loading.waits import stop_if_cancelled
from vllm.multimodal.sources.byte_source import ByteSource, Content
from vllm.multimodal.sources.demuxing import demux

from ..bitstreams.base import DISPOSABLE, SECOND_FIELD, Bitstream, BitstreamError, Ints
from ..containers.mp4_table import SampleTable, read_sample_table
from ..errors import IndexMismatchError, InvalidVideoError
from ..limits import check_packet_count
from .damage import flags_if_sound

_CHECK_EVERY = 4096
BLOCK_HEADER_BYTES = 4
"""In Matroska: a track number under 127, a time and flags (RFC 9559, 10.1)."""
# How far a packet may lie, in one piece, behind the position that FFmpeg reports.
_LEADS = {"avi": 0, "flv": 16, "matroska": BLOCK_HEADER_BYTES}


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
    second_fields: frozenset[int] = frozenset()
    """The demuxer's packets that have no row, as each is joined to the one before."""
    places: Ints | None = None
    """The position and size that the demuxer reports for each row."""
    damaged: tuple[int, ...] = ()
    """Only a file that is read in parts has any. In another, damage ends the scan."""
    suspect: tuple[int, ...] = ()
    """Those of which the demuxer missed a piece. They are decoded all the same."""


def first_configuration(stream: Any) -> tuple[bytes, Iterator[Any]]:
    """The codec configuration of the first packet, and all the packets.

    An encoder that restarted before its first picture has replaced the stream's.
    """
    packets = demux(stream)
    first = list(islice(packets, 1))
    replaced = _new_configuration(first[0]) if first else None
    return replaced or stream.codec_context.extradata or b"", chain(first, packets)


def _new_configuration(packet: Any) -> bytes | None:
    if not packet.has_sidedata("new_extradata"):
        return None
    return bytes(packet.get_sidedata("new_extradata"))


def scan_packets(
    data: Content,
    stream: Any,
    bitstream: Bitstream,
    start: tuple[bytes, Iterator[Any]],
    before: int = 0,
) -> Packets:
    """`start` is the stream's `first_configuration`.

    `bitstream` has scanned `before` packets, of the earlier parts of a joined file.
    """
    check_packet_count(len(stream.index_entries))
    name, lead = stream.container.format.name.partition(",")[0], None
    in_place = name == "mov" and bitstream.is_parsed
    if isinstance(data, ByteSource):
        data.prefetch([(0, len(data))])
        if name in _LEADS:
            in_place, lead = bitstream.is_parsed, _LEADS[name]
    elif (
        in_place
        and not bitstream.may_have_fields
        and (table := read_sample_table(data, stream))
    ):
        return _scan_table(data, stream, bitstream, table, before)
    return _scan_demuxed(data, *start, bitstream, in_place, lead, before)


def _scan_table(
    data: bytes, stream: Any, bitstream: Bitstream, table: SampleTable, before: int
) -> Packets:
    file, extents = memoryview(data), np.stack([table.starts, table.sizes], 1)
    stand_ins = np.arange(len(extents))
    others = np.flatnonzero(~table.is_keyframe)
    stand_ins[others] = others[bitstream.stand_ins(data, *extents[others].T)]
    flags = np.zeros(len(extents), np.int64)
    scanned = np.unique(stand_ins)
    for number, (at, size) in zip(scanned.tolist(), extents[scanned].tolist()):
        is_keyframe = bool(table.is_keyframe[number])
        flags[number] = bitstream.scan(
            before + number, file[at : at + size], is_keyframe
        )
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
    data: Content,
    configuration: bytes,
    packets: Iterator[Any],
    bitstream: Bitstream,
    in_place: bool,
    lead: int | None,
    before: int,
) -> Packets:
    """`lead` is one of `_LEADS`. With it, the place of every packet is checked."""
    fields, stamps, is_cut = array("q"), array("d"), False
    second_fields, damaged, suspect = set(), list[int](), []
    scan: Any = bitstream.scan
    if isinstance(data, ByteSource):
        scan = partial(flags_if_sound, bitstream)
    for number, (packet, following) in enumerate(pairwise(chain(packets, [None]))):
        assert packet is not None
        if packet.is_corrupt:
            if is_cut := following is None:
                break
            suspect.append(len(stamps))
        if number % _CHECK_EVERY == 0:
            check_packet_count(before + number)
            stop_if_cancelled()
        view, is_keyframe = memoryview(packet), packet.is_keyframe
        at = (packet.pos or 0) + (lead or 0)
        if _new_configuration(packet) not in (None, configuration):
            raise IndexMismatchError("its codec configuration changes")
        # Matroska may lace any packets together, or strip their first bytes.
        if in_place and (is_keyframe or lead is not None):
            in_place = data[at : at + len(view[:64])] == view[:64]
        if (flags := scan(before + len(stamps), view, is_keyframe)) is None:
            damaged.append(len(stamps))
            flags, is_keyframe = 0, False
        duration = packet.duration or 0
        if flags & SECOND_FIELD:
            second_fields.add(number)
            fields[-6] &= flags | ~DISPOSABLE
            fields[-5] += duration
            continue
        fields.extend((flags, duration, is_keyframe, packet.is_discard, at, len(view)))
        stamps.append(nan if packet.pts is None else packet.pts)
    check_packet_count(before + len(stamps))
    if not stamps:
        raise InvalidVideoError("it has no frames")
    if 2 * len(damaged) > len(stamps):
        raise BitstreamError("most of its packets are damaged")
    table = np.array(fields, np.int64).reshape(-1, 6)
    return Packets(
        flags=table[:, 0],
        stamps=np.array(stamps),
        durations=table[:, 1],
        is_keyframe=table[:, 2] != 0,
        is_discarded=table[:, 3] != 0,
        extents=table[:, 4:] if in_place and not second_fields else None,
        is_cut=is_cut,
        second_fields=frozenset(second_fields),
        places=None if second_fields else table[:, 4:],
        damaged=tuple(damaged),
        suspect=tuple(suspect),
    )
