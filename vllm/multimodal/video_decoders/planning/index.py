# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Index a video in one pass over its container, without decoding it."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import numpy.typing as npt

from vllm.multimodal.loading.fallbacks import BackendRefusal
from vllm.multimodal.loading.stages import stage
from vllm.multimodal.prepare.stream_format import StreamFormat
from vllm.multimodal.sources.byte_source import ByteSource, Content
from vllm.multimodal.sources.demuxing import HEADER_CODECS, demux
from vllm.multimodal.sources.parts import part_of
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
from ..containers.joined import VideoFile
from ..containers.opening import is_animated_webp, open_video
from ..errors import (
    BrokenPacketError,
    DolbyVisionError,
    IndexMismatchError,
    InvalidVideoError,
)
from .damage import spoilt_packets
from .display_order import Bools, display_order, in_doubtful_groups
from .findings import Findings
from .packets import Packets
from .parts import Part, scan_parts
from .picture_format import read_header, with_header
from .timeline import Timeline

_MAX_BLANK_CHECKS = 64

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

    parts: Sequence[Part] = ()
    """Several in a joined file. An index that comes from tables lists none."""

    places: Ints | None = None
    """As in `Packets`, each within its part."""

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

    def open_part(self, part: Part) -> AbstractContextManager[Any]:
        tracks = self.timeline.findings.chosen_by
        return open_video(part_of(self.data, part.extent), self.header is None, tracks)

    def demux_packets(self, numbers: Collection[int]) -> Iterator[tuple[int, Any]]:
        """For packets without extents. A second field comes with the first's number."""
        whole = Part((0, len(self.data)), range(len(self.flags)), frozenset())
        for part in self.parts or [whole]:
            if not (wanted := {n for n in map(int, numbers) if n in part.rows}):
                continue
            last, number = max(wanted), part.rows.start - 1
            with self.open_part(part) as stream:
                for place, packet in enumerate(demux(stream)):
                    number += place not in part.second_fields
                    if number > last:
                        break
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


def _findings(
    file: VideoFile,
    stream: Any,
    format_: StreamFormat,
    packets: Packets,
    timeline: Timeline,
    shown: Ints,
) -> Findings:
    """`shown` has each frame's packet."""
    is_cut = packets.is_cut or file.is_cut(
        stream, timeline.start, timeline.source.duration
    )
    findings = Findings.of(stream, file.tracks, format_, timeline.fps)
    findings = replace(findings, is_cut=is_cut)
    damaged = [*packets.damaged, *packets.suspect]
    if packets.extents is not None:
        # A packet of zeros parses as one that has no picture.
        blank = np.flatnonzero(packets.flags & NO_PICTURE)[:_MAX_BLANK_CHECKS]
        starts = packets.extents[blank, 0].tolist()
        damaged += [
            n for n, at in zip(blank, starts) if not any(file.data[at : at + 8])
        ]
    if not damaged:
        return findings
    frames = np.searchsorted(np.sort(shown), damaged).clip(max=len(shown) - 1)
    return findings.with_damage(timeline.times[frames])


def _scan(file: VideoFile, probe: bool) -> VideoIndex | None:
    """None if only FFmpeg's probe can tell the format, or name the fault."""
    with file.open(file.extents[0], probe) as (data, stream):
        format_ = format_of(stream, data)
        if format_.pix_fmt == "pal8":
            raise IndexMismatchError("its palette travels outside the packets")
        kind, header = BITSTREAMS.get(format_.codec, Bitstream), None
        is_probed = probe or format_.codec not in HEADER_CODECS
        with suppress(*() if is_probed else (IndexMismatchError, InvalidVideoError)):
            try:
                first = data, stream, format_
                bitstream, packets, parts = scan_parts(file, kind, first, probe)
            except BitstreamError as error:
                raise BrokenPacketError(str(error)) from error
            if not is_probed:
                if (header := read_header(format_, bitstream)) is None:
                    return None
                check_frame_pixel_limit(header.width, header.height)
                format_ = with_header(format_, header)
            index = index_packets(file, stream, format_, bitstream, packets)
            return replace(index, header=header, parts=parts)
    return None


def index_packets(
    file: VideoFile,
    stream: Any,
    format_: StreamFormat,
    bitstream: Bitstream,
    packets: Packets,
) -> VideoIndex:
    if bitstream.needs_dolby_vision:
        raise DolbyVisionError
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
    findings = _findings(file, stream, format_, packets, timeline, frame_packets)
    is_spoilt = spoilt_packets(packets.flags, ranks, packets.damaged)
    return VideoIndex(
        data=file.data,
        format=format_,
        bitstream=bitstream,
        timeline=timeline.with_findings(findings, format_.container, file.splices),
        flags=packets.flags,
        ranks=ranks,
        frame_packets=frame_packets,
        is_ordered=bool(ordered.all()),
        has_false_keyframes=has_false_keyframes,
        extents=packets.extents,
        ordered_packets=ordered,
        places=packets.places,
        is_lost=is_spoilt[frame_packets] if packets.damaged else None,
    )


@stage("index")
def build_index(data: Content, tracks: tuple[str, ...] = ()) -> VideoIndex:
    """Index the video in `data` that `tracks` name, or else its main one.

    Raises:
        ValueError: If it is not a video, or is over a limit.
        IndexMismatchError: If only decoding it can tell what its frames are.

    """
    if is_animated_webp(data):
        raise IndexMismatchError("it is an animated WebP")
    file = VideoFile(data, tracks)
    index = _scan(file, probe=False) or _scan(file, probe=True)
    assert index is not None
    return index


def try_index(
    data: Content, tracks: tuple[str, ...] = ()
) -> VideoIndex | IndexMismatchError:
    """The index, or why there is none: either is handed on, to index only once."""
    try:
        return build_index(data, tracks)
    except IndexMismatchError as mismatch:
        return mismatch.with_traceback(None)
