# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Index a video in one pass over its container, without decoding it."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import numpy.typing as npt

from vllm.logger import init_logger
from vllm.multimodal.loading.fallbacks import BackendRefusal
from vllm.multimodal.loading.stages import stage
from vllm.multimodal.prepare.stream_format import StreamFormat
from vllm.multimodal.sources.byte_source import ByteSource, Content
from vllm.multimodal.video_decoders.containers.describe import format_of

from ..base import check_frame_pixel_limit
from ..bitstreams.base import (
    DECODABLE_LEADING,
    ENTRY,
    NO_PICTURE,
    OPEN_ENTRY,
    Bitstream,
    BitstreamError,
    Ints,
)
from ..bitstreams.mpeg import Mpeg2Bitstream, Mpeg4Bitstream
from ..bitstreams.nal import H264Bitstream, HevcBitstream
from ..bitstreams.sequence_header import SequenceHeader
from ..bitstreams.vpx import Av1Bitstream, Vp8Bitstream, Vp9Bitstream
from ..containers.opening import HEADER_CODECS, demux, is_animated_webp, open_video
from ..errors import BrokenPacketError, IndexMismatchError, InvalidVideoError
from .damage import spoilt_packets
from .display_order import Bools, display_order, in_doubtful_groups
from .packets import Packets, first_configuration, scan_packets
from .picture_format import read_header, with_header
from .timeline import Timeline

logger = init_logger(__name__)

BITSTREAMS: dict[str, type[Bitstream]] = {
    "av1": Av1Bitstream,
    "h264": H264Bitstream,
    "hevc": HevcBitstream,
    "mpeg1video": Mpeg2Bitstream,
    "mpeg2video": Mpeg2Bitstream,
    "mpeg4": Mpeg4Bitstream,
    "vp8": Vp8Bitstream,
    "vp9": Vp9Bitstream,
}


@dataclass(frozen=True)
class VideoIndex:
    """Packets are numbered in decode order, frames in display order."""

    data: Content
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
    """False if the file does not state the display order of every packet. `ranks` and
    `frame_packets` are then right only up to a shuffle within each closed group."""

    has_false_keyframes: bool
    """Whether the container marks keyframes that decoding cannot start from."""

    extents: Ints | None
    """Each packet's offset and size in `data`, if it lies there in one piece."""

    header: SequenceHeader | None = None
    """What `format` was read from. Without it, FFmpeg probed the stream, and the colour
    tags may be the container's rather than the pictures'."""

    ordered_packets: Bools | None = None
    """Those whose order is stated all the same, in whole closed groups."""

    second_fields: frozenset[int] = frozenset()
    """As in `Packets`."""

    places: Ints | None = None
    """As in `Packets`."""

    is_lost: Bools | None = None
    """For each frame, whether it lies behind damage. None if no packet is damaged."""

    @property
    def has_known_order(self) -> Bools:
        """For each packet, whether its rank can be trusted."""
        if self.ordered_packets is None:
            return np.full(len(self.flags), self.is_ordered)
        return self.ordered_packets

    @property
    def keyframes(self) -> list[int]:
        """The frames that decode on their own."""
        return np.flatnonzero(self.flags[self.frame_packets] & ENTRY).tolist()

    def require_one_format(self) -> None:
        """For backends that cannot follow a stream whose headers change."""
        if len(self.bitstream.formats) > 1:
            raise BackendRefusal("a change of format mid-clip")

    def read_packets(self, numbers: Collection[int]) -> dict[int, memoryview]:
        if self.extents is not None:
            data = self.data
            view = data if isinstance(data, ByteSource) else memoryview(data)
            extents = self.extents[list(numbers)].tolist()
            packets = (memoryview(view[at : at + size]) for at, size in extents)
            return dict(zip(numbers, packets))
        found: dict[int, memoryview] = {}
        for number, packet in self.demux_packets(numbers):
            is_half = number in found
            joined = b"".join([found[number], packet]) if is_half else packet
            found[number] = memoryview(joined)
        return found

    def demux_packets(self, numbers: Collection[int]) -> Iterator[tuple[int, Any]]:
        """For packets without extents. A second field comes with the first's number."""
        wanted, last, number = set(numbers), max(numbers), -1
        with open_video(self.data, probe=self.header is None) as stream:
            for place, packet in enumerate(demux(stream)):
                number += place not in self.second_fields
                if number > last:
                    return
                if number in wanted:
                    yield number, packet


def _has_false_keyframes(stream: Any, packets: Packets, bitstream: Bitstream) -> bool:
    if not bitstream.is_parsed:
        # An MP4 without a sync table calls every packet a keyframe.
        is_doubtful = len(packets.flags) > 1 and packets.is_keyframe.all()
        return bool(is_doubtful) and not stream.codec_context.codec.intra_only
    is_entry = packets.flags & ENTRY != 0
    is_false = packets.is_keyframe & ~is_entry
    if is_false[: np.argmax(is_entry)].any():
        raise IndexMismatchError("it starts without a true keyframe")
    return bool(is_false.any())


def _is_decodable(
    flags: Ints, ranks: Ints, is_told: bool, is_ordered: bool
) -> npt.NDArray[np.bool_]:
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
        is_uncertain = not is_ordered if is_told else first or is_lost.any()
        if is_uncertain:
            raise IndexMismatchError("it starts inside a group of pictures")
        is_decodable &= ~is_lost
    return is_decodable


def _warn_if_cut(stream: Any, packets: Packets, timeline: Timeline) -> None:
    container = stream.container
    count, fps, seconds = timeline.source
    # A header's duration covers every stream, and may count from time zero.
    stated = (container.duration or 0) / 1e6 if len(container.streams) == 1 else 0
    stated -= max(0, (container.start_time or 0) / 1e6)
    is_short = container.format.name.startswith("mov") and (
        stream.frames > len(packets.flags) + len(packets.second_fields)
        and stated > seconds + 1 / fps
    )
    if packets.is_cut or is_short or stated > seconds * 1.1 + 0.5:
        logger.warning("A video is cut short. Using the %d frames it has.", count)


def _scan(
    data: Content, stream: Any, format_: StreamFormat
) -> tuple[Bitstream, Packets]:
    if format_.pix_fmt == "pal8":
        raise IndexMismatchError("its palette travels outside the packets")
    try:
        kind = BITSTREAMS.get(format_.codec, Bitstream)
        start = first_configuration(stream)
        bitstream = kind(start[0])
        return bitstream, scan_packets(data, stream, bitstream, start)
    except BitstreamError as error:
        raise BrokenPacketError(str(error)) from error


def index_packets(
    data: Content,
    stream: Any,
    format_: StreamFormat,
    bitstream: Bitstream,
    packets: Packets,
) -> VideoIndex:
    has_false_keyframes = _has_false_keyframes(stream, packets, bitstream)
    is_delayed = format_.reorder_depth > 0 and not bitstream.tells_reordering
    may_reorder = bitstream.may_reorder or is_delayed
    # AVI stores no display times; FFmpeg's are guesses.
    is_guessed = may_reorder and format_.container == "avi"
    order = None if is_guessed else display_order(packets, may_reorder)
    has_order = order is not None
    ordered = np.full(len(packets.flags), has_order)
    if order is None:
        order = np.arange(len(packets.flags))
    elif may_reorder and (bitstream.is_parsed or bitstream.may_reorder):
        ordered = ~in_doubtful_groups(packets, format_.codec != "hevc")
    ranks = np.argsort(order)
    starts_ordered = bool(ordered[np.argmax(packets.flags & ENTRY != 0)])
    is_told = bitstream.is_parsed or (bitstream.tells_first_pictures and starts_ordered)
    is_shown = _is_decodable(packets.flags, ranks, is_told, starts_ordered)
    frame_packets = order[(is_shown & ~packets.is_discarded)[order]]
    if not frame_packets.size:
        raise InvalidVideoError("it has no frames")

    stamps = packets.stamps[frame_packets]
    last_duration = int(packets.durations[frame_packets[-1]])
    if not has_order:
        # MPEG-PS stamps only some packets, and those cannot be put in order.
        is_sparse = np.isnan(stamps).any()
        stamps = np.full_like(stamps, np.nan) if is_sparse else np.sort(stamps)
    timeline = Timeline.of(stream, stamps, last_duration)
    _warn_if_cut(stream, packets, timeline)
    is_spoilt = spoilt_packets(packets.flags, ranks, packets.damaged)
    return VideoIndex(
        data=data,
        format=format_,
        bitstream=bitstream,
        timeline=timeline,
        flags=packets.flags,
        ranks=ranks,
        frame_packets=frame_packets,
        is_ordered=bool(ordered.all()),
        has_false_keyframes=has_false_keyframes,
        extents=packets.extents,
        ordered_packets=ordered,
        second_fields=packets.second_fields,
        places=packets.places,
        is_lost=is_spoilt[frame_packets] if packets.damaged else None,
    )


@stage("index")
def build_index(data: Content) -> VideoIndex:
    """Index `data`.

    Raises:
        ValueError: If it is not a video, or is over a limit.
        IndexMismatchError: If only decoding it can tell what its frames are.

    """
    if is_animated_webp(data):
        raise IndexMismatchError("it is an animated WebP")
    with open_video(data, probe=False) as stream:
        format_ = format_of(stream, data)
        if format_.codec not in HEADER_CODECS:
            return index_packets(data, stream, format_, *_scan(data, stream, format_))
        with suppress(IndexMismatchError, InvalidVideoError):
            bitstream, packets = _scan(data, stream, format_)
            if header := read_header(format_, bitstream):
                check_frame_pixel_limit(header.width, header.height)
                format_ = with_header(format_, header)
                index = index_packets(data, stream, format_, bitstream, packets)
                return replace(index, header=header)
    # The headers leave the format open, or there is a fault that a decoder may name.
    with open_video(data) as stream:
        format_ = format_of(stream, data)
        return index_packets(data, stream, format_, *_scan(data, stream, format_))


def try_index(data: Content) -> VideoIndex | IndexMismatchError:
    """The index, or why there is none: either is handed on, to index only once."""
    try:
        return build_index(data)
    except IndexMismatchError as mismatch:
        return mismatch.with_traceback(None)
