# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Index a large video from its container's tables and its first packet alone."""

import copy
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from vllm.multimodal.loading.stages import stage
from vllm.multimodal.sources.byte_source import ByteSource
from vllm.multimodal.sources.demuxing import HEADER_CODECS
from vllm.multimodal.sources.parts import find_parts

from ..base import check_frame_pixel_limit
from ..bitstreams.base import ENTRY, Bitstream, BitstreamError, Ints
from ..containers.describe import format_of
from ..containers.joined import VideoFile
from ..containers.opening import is_animated_webp, open_video
from ..errors import IndexMismatchError, InvalidVideoError
from ..planning.index import BITSTREAMS, VideoIndex, index_packets
from ..planning.packets import first_configuration
from ..planning.picture_format import read_header, with_header
from .groups import Groups, OutlineError
from .matroska_groups import read_matroska_groups
from .mp4_groups import read_mp4_groups

_READERS: dict[str, Any] = {
    "matroska": read_matroska_groups,
    "mov": read_mp4_groups,
}


@dataclass(frozen=True, kw_only=True)
class Outline(VideoIndex):
    """Its format and timeline hold. Its flags are the container's word.

    So nothing is planned on it. `index_groups` reads the groups that a sample needs.
    """

    groups: Groups
    frame_stamps: Ints
    first_scan: Bitstream
    """The bitstream, as the file's first packet leaves it."""


def _outline(
    source: ByteSource, tracks: tuple[str, ...], stream: Any, is_probed: bool
) -> Outline | None:
    """None if only FFmpeg's probe can tell the format."""
    format_ = format_of(stream, source)
    configuration, demuxed = first_configuration(stream)
    first_packet = next(demuxed, None)
    read_groups = _READERS.get(format_.container)
    if read_groups is None or first_packet is None or format_.pix_fmt == "pal8":
        raise OutlineError("it has no tables")
    groups, packets = read_groups(source, stream, first_packet)
    if len(find_parts(source)) > 1:
        raise OutlineError("its tables cover only the first of its parts")

    bitstream = BITSTREAMS.get(format_.codec, Bitstream)(configuration)
    packets.flags[0] = bitstream.scan(0, memoryview(first_packet), True)
    if not packets.flags[0] & ENTRY or (np.diff(groups.key_stamps) <= 0).any():
        raise OutlineError("its keyframes are marked wrongly")
    first_scan = copy.deepcopy(bitstream)
    head = groups.list_packets(source, 0)
    # Whether the pictures that are shown before the first keyframe can be decoded.
    leading = np.flatnonzero(head.stamps < groups.key_stamps[0])
    for number, packet in zip(
        leading, source.read_each(head.extents[leading].tolist())
    ):
        packets.flags[number] = bitstream.scan(int(number), packet, False)
    for stamps in (head.stamps, packets.stamps):
        bitstream.may_reorder |= bool((np.diff(stamps) < 0).any())

    header = None
    if format_.codec in HEADER_CODECS and not is_probed:
        if (header := read_header(format_, bitstream)) is None:
            return None
        check_frame_pixel_limit(header.width, header.height)
        format_ = with_header(format_, header)
    file = VideoFile(source, tracks)
    index = index_packets(file, stream, format_, bitstream, packets)
    frame_stamps = packets.stamps[index.frame_packets].astype(np.int64)
    is_plain = index.is_ordered and index.extents is not None
    is_trusted = is_plain or stream.codec_context.codec.intra_only
    if (np.diff(frame_stamps) <= 0).any() or not (bitstream.is_parsed or is_trusted):
        raise OutlineError("its tables do not give the order of its frames")
    known = {field.name: getattr(index, field.name) for field in fields(index)}
    known["header"] = header
    return Outline(
        **known, groups=groups, frame_stamps=frame_stamps, first_scan=first_scan
    )


@stage("index")
def try_outline(source: ByteSource, tracks: tuple[str, ...] = ()) -> Outline | None:
    """None if the file has no tables that will do. A scan names what is wrong."""
    for probe in () if is_animated_webp(source) else (False, True):
        with open_video(source, probe, tracks) as stream:
            try:
                if outline := _outline(source, tracks, stream, probe):
                    return outline
            except (BitstreamError, IndexMismatchError, InvalidVideoError):
                return None
    return None
