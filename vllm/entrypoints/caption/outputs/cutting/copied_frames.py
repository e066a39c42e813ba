# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Copy the packets of a stretch that begins at a keyframe.

Its last frames may refer to a few that are shown later. Those are copied too, and lie
behind the end of the clip's edit list.
"""

from collections.abc import Iterator
from fractions import Fraction
from typing import Any

import numpy as np

from vllm.multimodal.prepare.stream_format import NO_MARGINS
from vllm.multimodal.video_decoders.bitstreams.base import (
    DISPOSABLE,
    ENTRY,
    NO_PICTURE,
    OPEN_ENTRY,
    Ints,
)
from vllm.multimodal.video_decoders.planning.index import VideoIndex
from vllm.multimodal.video_decoders.planning.packet_store import PacketStore
from vllm.multimodal.video_decoders.planning.parts import Part
from vllm.multimodal.video_decoders.pyav import to_packet

from .mp4 import Track
from .stretch import Stretch

_START_CODE = b"\0\0\0\1"
_HEVC_PICTURE_HEADER = 34


def _suits_mp4(index: VideoIndex) -> bool:
    format_, bitstream = index.format, index.bitstream
    # Few readers apply a container's crop, or follow a change of size.
    if format_.margins != NO_MARGINS or len(bitstream.formats) > 1:
        return False
    if format_.codec == "mpeg4":
        # Elsewhere its packets may hold two pictures, or none.
        is_plain = not (bitstream.may_reorder or index.has_false_keyframes)
        return format_.container == "mov" and is_plain
    return format_.codec in ("av1", "h264", "hevc", "vp9")


def packets_to_copy(index: VideoIndex, frames: range) -> Ints | None:
    """Their numbers in decode order, or None if a copy would not be exact."""
    flags, ranks = index.flags, index.ranks
    shown = index.frame_packets[frames.start : frames.stop]
    entry = shown[0]
    if not (_suits_mp4(index) and flags[entry] & ENTRY and entry == shown.min()):
        return None
    packets = np.arange(entry, shown.max() + 1)
    if not index.has_known_order[packets].all() or (flags[packets] & NO_PICTURE).any():
        return None
    is_early = ranks[packets] < ranks[entry]
    is_late = ranks[packets] > ranks[shown[-1]]
    is_needed = flags[packets] & DISPOSABLE == 0
    # An edit list may hide pictures in the midst of the stretch.
    if np.count_nonzero(~is_early & ~is_late) != len(shown):
        return None
    # An open group of H.264 still names the pictures before it, and decoders object.
    is_open = flags[entry] & OPEN_ENTRY and index.bitstream.may_reorder
    if is_open and index.format.codec != "hevc":
        return None
    return packets[~is_early & (is_needed | ~is_late)]


def _packets(index: VideoIndex, numbers: Ints, stretch: Stretch) -> Iterator[Any]:
    step = stretch.stamps[-1] - stretch.stamps[-2]
    hidden = np.arange(1, len(numbers) - len(stretch.frames) + 1)
    times = np.append(stretch.stamps, stretch.stamps[-1] + step * hidden)
    places = np.argsort(np.argsort(index.ranks[numbers]))
    shown_at = times[places]
    decoded_at = times[:-1] - (times[:-1] - shown_at).max()
    columns = shown_at, decoded_at, np.diff(times)[places], index.flags[numbers] & ENTRY
    headers = index.bitstream.headers_before(int(numbers[0]))
    stored = PacketStore(index, numbers.tolist()).read(numbers.tolist())
    for data, (pts, dts, duration, entry) in zip(stored, np.stack(columns, 1).tolist()):
        packet = to_packet(headers + index.bitstream.payload(data))
        packet.pts, packet.dts, packet.duration = pts, dts, duration
        packet.time_base, packet.is_keyframe, headers = stretch.tick, bool(entry), b""
        yield packet


def _has_fixed_headers(index: VideoIndex) -> bool:
    units = index.bitstream.headers_before(len(index.flags)).split(_START_CODE)
    return sum(unit[0] >> 1 == _HEVC_PICTURE_HEADER for unit in units if unit) == 1


def copied_frames(
    index: VideoIndex, numbers: Ints, stretch: Stretch, output: Any
) -> Track:
    format_ = index.format
    whole = Part((0, len(index.data)), range(0), frozenset())
    # The template brings the turn, and what the container says of HDR.
    with index.open_part(index.parts[0] if index.parts else whole) as template:
        stream = output.add_stream_from_template(template, opaque=True)
    stream.time_base, context = stretch.tick, stream.codec_context
    context.width, context.height = format_.width, format_.height
    context.pix_fmt, context.framerate = format_.pix_fmt, stretch.rate
    context.colorspace, context.color_range = format_.colorspace, format_.color_range
    context.color_primaries, context.color_trc = format_.primaries, format_.transfer
    if format_.pixel_aspect:
        aspect = Fraction(format_.pixel_aspect).limit_denominator(1 << 15)
        context.sample_aspect_ratio = aspect
    if headers := index.bitstream.headers_before(int(numbers[0]) + 1):
        context.extradata = headers
    # Apple's players need this tag, with which the packets lose their own headers.
    if format_.codec == "hevc" and _has_fixed_headers(index):
        context.codec_tag = "hvc1"
    seconds = int(stretch.stamps[-1]) * stretch.tick
    return Track(stream, _packets(index, numbers, stretch), seconds)
