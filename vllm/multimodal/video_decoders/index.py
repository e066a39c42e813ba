# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Index a video in one pass over its container, without decoding it."""

from array import array
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import chain, pairwise
from math import nan
from typing import Any

import numpy as np
import numpy.typing as npt

from vllm.logger import init_logger

from .bitstream import (
    DECODABLE_LEADING,
    ENTRY,
    NO_PICTURE,
    OPEN_ENTRY,
    Bitstream,
    BitstreamError,
)
from .bitstream_nal import H264Bitstream, HevcBitstream
from .bitstream_vpx import Av1Bitstream, Vp8Bitstream, Vp9Bitstream
from .container import InvalidVideoError, PacketRecord, StreamFormat, demux, open_video
from .limits import check_packet_count
from .mp4_table import read_sample_table
from .timeline import Timeline

logger = init_logger(__name__)

BITSTREAMS: dict[str, type[Bitstream]] = {
    "av1": Av1Bitstream,
    "h264": H264Bitstream,
    "hevc": HevcBitstream,
    "vp8": Vp8Bitstream,
    "vp9": Vp9Bitstream,
}
_CHECK_EVERY = 4096

Ints = npt.NDArray[np.int64]


class IndexMismatchError(Exception):
    """The packets do not tell which pictures a decoder will give."""


@dataclass(frozen=True)
class VideoIndex:
    """Packets are numbered in decode order, frames in display order."""

    data: bytes
    format: StreamFormat
    bitstream: Bitstream
    timeline: Timeline

    flags: Ints
    """Each packet's flags, as `bitstream` defines them."""

    ranks: Ints
    """Each packet's place in display order, hidden pictures included."""

    frame_packets: Ints
    """The packet that holds each frame."""

    is_ordered: bool
    """False if the file does not state display order. `ranks` and `frame_packets`
    are then right only up to a shuffle within each closed group."""

    has_false_keyframes: bool
    """Whether the container marks keyframes that decoding cannot start from."""

    extents: Ints | None
    """Each packet's offset and size in `data`, if it lies there in one piece."""

    @property
    def keyframes(self) -> list[int]:
        """The frames that decode on their own."""
        return np.flatnonzero(self.flags[self.frame_packets] & ENTRY).tolist()

    def read_packets(self, numbers: Collection[int]) -> dict[int, memoryview]:
        if self.extents is not None:
            view = memoryview(self.data)
            extents = self.extents[list(numbers)].tolist()
            return {n: view[at : at + size] for n, (at, size) in zip(numbers, extents)}
        wanted = set(numbers)
        with open_video(self.data) as stream:
            packets = zip(range(max(wanted) + 1), demux(stream))
            return {n: memoryview(packet) for n, packet in packets if n in wanted}


@dataclass(frozen=True)
class _Packets:
    flags: Ints
    stamps: npt.NDArray[np.float64]
    durations: Ints
    is_discarded: npt.NDArray[np.bool_]
    extents: Ints | None
    is_cut: bool
    has_false_keyframes: bool


class _Demuxed:
    """A stream's packets by FFmpeg's demuxer."""

    def __init__(self, data: bytes, stream: Any, in_place: bool) -> None:
        self._data, self._stream = data, stream
        self.in_place = in_place
        """Whether the packets so far lie in the file as they are."""
        self.is_cut = False

    def __iter__(self) -> Iterator[PacketRecord]:
        pairs = pairwise(chain(demux(self._stream), [None]))
        for number, (packet, following) in enumerate(pairs):
            assert packet is not None
            if following is None and packet.is_corrupt:
                self.is_cut = True
                return
            view, at, is_keyframe = memoryview(packet), packet.pos or 0, packet.is_keyframe
            if is_keyframe:
                if number and packet.has_sidedata("new_extradata"):
                    raise IndexMismatchError("its codec configuration changes")
                self.in_place = self.in_place and self._data.startswith(view[:64], at)
            yield view, at, is_keyframe, packet.pts, packet.duration or 0, packet.is_discard


def _scan(data: bytes, stream: Any, bitstream: Bitstream, in_place: bool) -> _Packets:
    demuxed = _Demuxed(data, stream, in_place)
    check_packet_count(len(stream.index_entries))
    records = (read_sample_table(data, stream) if in_place else None) or demuxed
    fields, stamps = array("q"), array("d")
    has_entry = has_false_keyframes = False
    for number, (view, at, is_keyframe, stamp, duration, is_hidden) in enumerate(records):
        if number % _CHECK_EVERY == 0:
            check_packet_count(number)
        flags = bitstream.scan(number, view, is_keyframe)
        if is_keyframe:
            has_entry = has_entry or bool(flags & ENTRY)
            has_false_keyframes |= not flags & ENTRY
            if not has_entry:
                raise IndexMismatchError("it starts without a true keyframe")
        fields.extend((flags, duration, is_hidden, at, len(view)))
        stamps.append(nan if stamp is None else stamp)
    check_packet_count(len(stamps))
    if not stamps:
        raise InvalidVideoError("it has no frames")
    table = np.array(fields, np.int64).reshape(-1, 5)
    if not (bitstream.is_parsed or stream.codec_context.codec.intra_only):
        # An MP4 without a sync table calls every packet a keyframe.
        has_false_keyframes = len(table) > 1 and bool(table[:, 0].all())
    return _Packets(
        flags=table[:, 0],
        stamps=np.array(stamps),
        durations=table[:, 1],
        is_discarded=table[:, 2] != 0,
        extents=table[:, 3:] if demuxed.in_place else None,
        is_cut=demuxed.is_cut,
        has_false_keyframes=has_false_keyframes,
    )


def _display_order(packets: _Packets, may_reorder: bool) -> Ints | None:
    """The packets sorted as they are shown, or None if the stamps do not say."""
    stamps = packets.stamps
    in_decode_order = np.arange(len(stamps))
    if np.isnan(stamps).any():
        return None if may_reorder else in_decode_order
    # An entry is shown after all that precedes it, so a step back there is a splice.
    is_splice = (packets.flags[1:] & ENTRY != 0) & (stamps[1:] <= stamps[:-1])
    order = np.lexsort((stamps, np.concatenate([[0], np.cumsum(is_splice)])))
    if not may_reorder:
        return order
    # Muxers that do not know the order stamp packets as they come, or alike.
    is_tied = np.diff(stamps[order]) == 0
    is_tied &= (packets.flags[order[1:]] & ENTRY) == 0
    return None if (order == in_decode_order).all() or is_tied.any() else order


def _is_decodable(flags: Ints, ranks: Ints, is_parsed: bool) -> npt.NDArray[np.bool_]:
    """Which packets give a picture when the whole stream is decoded."""
    entries = np.flatnonzero(flags & ENTRY)
    if not entries.size:
        raise IndexMismatchError("it has no keyframe")
    first = entries[0]
    is_decodable = flags & NO_PICTURE == 0
    is_decodable[:first] = False
    if flags[first] & OPEN_ENTRY:
        is_lost = is_decodable & (ranks < ranks[first])
        is_lost &= flags & DECODABLE_LEADING == 0
        if not is_parsed and (first or is_lost.any()):
            raise IndexMismatchError("it starts inside a group of pictures")
        is_decodable &= ~is_lost
    return is_decodable


def _warn_if_cut(stream: Any, packets: _Packets, timeline: Timeline) -> None:
    container = stream.container
    count, _, seconds = timeline.source
    # A header's duration covers every stream, and may count from time zero.
    stated = (container.duration or 0) / 1e6 if len(container.streams) == 1 else 0
    stated -= max(0, (container.start_time or 0) / 1e6)
    is_short = container.format.name.startswith("mov") and (
        stream.frames > len(packets.flags) and stated > seconds
    )
    if packets.is_cut or is_short or stated > seconds * 1.1 + 0.5:
        logger.warning("A video is cut short. Using the %d frames it has.", count)


def build_index(data: bytes) -> VideoIndex:
    """Index `data`.

    Raises:
        ValueError: If it is not a video, or is over a limit.
        IndexMismatchError: If only decoding it can tell what its frames are.

    """
    with open_video(data) as stream:
        format_ = StreamFormat.of(stream)
        if format_.pix_fmt == "pal8":
            raise IndexMismatchError("its palette travels outside the packets")
        try:
            kind = BITSTREAMS.get(format_.codec, Bitstream)
            bitstream = kind(stream.codec_context.extradata or b"")
            in_place = format_.container == "mov" and bitstream.is_parsed
            packets = _scan(data, stream, bitstream, in_place)
        except BitstreamError as error:
            raise IndexMismatchError(str(error)) from error

        may_reorder = bitstream.may_reorder or format_.reorder_depth > 0
        # AVI stores no display times; FFmpeg's are guesses.
        is_guessed = may_reorder and format_.container == "avi"
        order = None if is_guessed else _display_order(packets, may_reorder)
        is_ordered = order is not None
        if order is None:
            order = np.arange(len(packets.flags))
        ranks = np.argsort(order)
        is_shown = _is_decodable(packets.flags, ranks, bitstream.is_parsed)
        frame_packets = order[(is_shown & ~packets.is_discarded)[order]]
        if not frame_packets.size:
            raise InvalidVideoError("it has no frames")

        stamps = packets.stamps[frame_packets]
        last_duration = int(packets.durations[frame_packets[-1]])
        if not is_ordered and not np.isnan(stamps).any():
            stamps = np.sort(stamps)
        timeline = Timeline.of(stream, stamps, last_duration)
        _warn_if_cut(stream, packets, timeline)

    return VideoIndex(
        data=data,
        format=format_,
        bitstream=bitstream,
        timeline=timeline,
        flags=packets.flags,
        ranks=ranks,
        frame_packets=frame_packets,
        is_ordered=is_ordered,
        has_false_keyframes=packets.has_false_keyframes,
        extents=packets.extents,
    )
