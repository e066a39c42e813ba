# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Give each packet of a stream a time, and each keyframe all that a decoder needs."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice, pairwise

from vllm.multimodal.video_decoders.bitstreams.base import (
    CLOSED_ENTRY,
    DECODABLE_LEADING,
    ENTRY,
    NO_PICTURE,
    OPEN_ENTRY,
    SECOND_FIELD,
    SKIPPED_AFTER_ENTRY,
    BitstreamError,
)
from vllm.multimodal.video_decoders.bitstreams.headers_nal import (
    read_h264_header,
    read_hevc_header,
)
from vllm.multimodal.video_decoders.bitstreams.nal import H264Bitstream, HevcBitstream
from vllm.multimodal.video_decoders.bitstreams.sequence_header import SequenceHeader

from .pump import CONFIGURATION, KEYFRAME, NO_TIME, TICKS, Packet, Track

NAL_CODECS = {
    "h264": (H264Bitstream, read_h264_header),
    "hevc": (HevcBitstream, read_hevc_header),
}
# The picture that is shown next after a keyframe is among so many packets.
_NEAR_PACKETS = 8


@dataclass(slots=True)
class Frame:
    time: int
    """When it is shown, in `TICKS`."""
    data: bytes
    flags: int
    """As the video index has them."""
    header: SequenceHeader | None = None
    """A keyframe's, in H.264 and HEVC."""


def frames_of(track: Track, packets: Iterable[Packet]) -> Iterator[Frame]:
    """The stream's frames in decoding order. A file may begin at any `ENTRY`."""
    if track.codec in NAL_CODECS:
        frames = _parsed(track.codec, packets)
    else:
        frames = _as_marked(track.codec, packets)
    return _timed(frames, round(TICKS / track.rate))


def _as_marked(codec: str, packets: Iterable[Packet]) -> Iterator[Frame]:
    is_mpeg, headers = codec.startswith("mpeg"), b""
    for kind, time, data in packets:
        if kind == CONFIGURATION:
            headers = data if is_mpeg else b""
        elif kind == KEYFRAME:
            yield Frame(time, headers + data, OPEN_ENTRY if is_mpeg else CLOSED_ENTRY)
        else:
            yield Frame(time, data, 0)


def _parsed(codec: str, packets: Iterable[Packet]) -> Iterator[Frame]:
    """A camera may send its parameter sets only once, and may change them."""
    bitstream, read_header = NAL_CODECS[codec]
    framing = scanner = bitstream(b"")
    ahead = b""
    for kind, time, data in packets:
        # A damaged packet is left out, as if the network had lost it.
        with suppress(BitstreamError):
            if kind == CONFIGURATION:
                framing = bitstream(data)
                scanner = bitstream(framing.headers_before(0))
                continue
            data = framing.payload(memoryview(data))
            flags = scanner.scan(1, memoryview(data), kind == KEYFRAME)
            if flags & NO_PICTURE:
                ahead = data
                continue
            frame, ahead = Frame(time, ahead + data, flags), b""
            if flags & ENTRY:
                own = bitstream(b"")
                own.scan(1, memoryview(frame.data), True)
                headers = (own if own.formats else scanner).headers_before(2)
                if not own.formats:
                    frame.data = headers + frame.data
                # A new scanner forgets the headers that have been replaced.
                scanner = bitstream(headers)
                if not scanner.formats:
                    continue
                with suppress(BitstreamError):
                    frame.header = read_header(max(scanner.formats, key=headers.rfind))
            yield frame


def _timed(frames: Iterator[Frame], step: int) -> Iterator[Frame]:
    """FFmpeg gives no time to RTSP's first packet, nor to any of a bare stream."""
    first = next((frame for frame in frames if frame.flags & ENTRY), None)
    if first is None:
        return
    near = [first]
    if first.time == NO_TIME:
        near += islice(frames, _NEAR_PACKETS)
        leading = DECODABLE_LEADING | SKIPPED_AFTER_ENTRY
        times = sorted({f.time for f in near if not f.flags & leading} - {NO_TIME})
        if times and not first.flags & CLOSED_ENTRY:
            # Pictures that cannot be decoded may lie between it and the next.
            del near[0]
        elif times:
            steps = (later - earlier for earlier, later in pairwise(times))
            first.time = times[0] - min(steps, default=step)
    newest = -step
    for frame in chain(near, frames):
        if frame.time == NO_TIME:
            frame.time = newest + (1 if frame.flags & SECOND_FIELD else step)
        newest = frame.time if frame.flags & ENTRY else max(newest, frame.time)
        yield frame
