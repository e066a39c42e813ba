# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Which MPEG-1, MPEG-2 and MPEG-4 part 2 streams NVDEC decodes as FFmpeg does.

The index trusts these codecs' containers, so their headers are read here.
"""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import regex as re

from vllm.multimodal.loading.fallbacks import BackendRefusal
from vllm.multimodal.prepare.colour_tags import LEFT, LIMITED_RANGE
from vllm.multimodal.prepare.stream_format import StreamFormat

from ..bitstreams.base import BIDIRECTIONAL, Bits, BitstreamError
from ..job import Job

_CENTRE = 2
# ISO/IEC 13818-2, 6.2.2.4, with a colour description.
_DISPLAY_EXTENSION = re.compile(rb"(?s)\0\0\x01\xb5[\x21\x23\x25\x27\x29\x2b]..(.)")
# ISO/IEC 14496-2, 6.2.2, 6.2.3 and 6.2.5.
_VISUAL_OBJECT = re.compile(rb"(?s)\0\0\x01\xb5(.{1,8})")
_OBJECT_LAYER = re.compile(rb"(?s)\0\0\x01[\x20-\x2f](.{1,192})")
_PICTURE = re.compile(rb"\0\0\x01\xb6")
# A picture that is marked as not coded has no more than a header.
_MAX_EMPTY_PICTURE_BYTES = 8
_HEADER_BYTES = 2048
# These standards leave the rounding of the inverse transform open, so NVDEC drifts
# from FFmpeg with each predicted picture. Near 30 it is outside our tolerance.
_MAX_PREDICTED_PICTURES = 14


def _unusual_tool(layer: bytes) -> str | None:
    """What an MPEG-4 stream uses that NVDEC lacks, or FFmpeg treats its own way."""
    bits = Bits(layer)
    bits.read(9)
    version = bits.read(7) >> 3 if bits.read(1) else 1
    bits.read(16 * (bits.read(4) == 15))  # aspect ratio
    if bits.read(1):
        bits.read(79 * (bits.read(4) & 1))  # buffering
    if bits.read(2):
        return "shapes"
    ticks = bits.read(18) >> 1 & 0xFFFF
    bits.read(bits.read(1) * max(1, (ticks - 1).bit_length()))
    bits.read(29)  # size
    if bits.read(2) >> 1:
        return "interlacing"
    if bits.read(1 if version == 1 else 2):
        return "global motion compensation"
    if bits.read(1):
        return "an unusual depth"
    for _ in range(2 * bits.read(1)):  # quantiser matrices, which a zero ends
        for _ in range(64 * bits.read(1)):
            if not bits.read(8):
                break
    if version != 1 and bits.read(1):
        return "quarter-pixel motion"
    if not bits.read(1):
        return "complexity estimates"
    return "data partitioning" if bits.read(2) & 1 else None


def _mpeg4_format(format_: StreamFormat, headers: bytes) -> StreamFormat:
    layer = _OBJECT_LAYER.search(headers)
    if tool := _unusual_tool(layer[1]) if layer else "short headers":
        raise BackendRefusal(f"MPEG-4 with {tool}")
    if visual_object := _VISUAL_OBJECT.search(headers):
        bits = Bits(visual_object[1])
        bits.read(7 * bits.read(1))
        if bits.read(5) == 0b00011:  # It is video, and describes its signal.
            format_ = replace(format_, color_range=LIMITED_RANGE + (bits.read(4) & 1))
            if bits.read(1):
                format_ = replace(format_, colorspace=bits.read(24) & 255)
    return replace(format_, chroma_location=LEFT)


def mpeg_format(format_: StreamFormat, keyframe: bytes) -> StreamFormat:
    """The format of FFmpeg's pictures. `keyframe` begins with the stream's headers."""
    if format_.width % 2 or format_.height % 2:
        raise BackendRefusal("MPEG video of an odd width or height")
    headers = keyframe[:_HEADER_BYTES]
    if format_.codec == "mpeg4":
        try:
            return _mpeg4_format(format_, headers)
        except BitstreamError:
            raise BackendRefusal("a sequence header that ends early") from None
    if extension := _DISPLAY_EXTENSION.search(headers):
        format_ = replace(format_, colorspace=ord(extension[1]))
    location = LEFT if format_.codec == "mpeg2video" else _CENTRE
    return replace(format_, color_range=LIMITED_RANGE, chroma_location=location)


def check_mpeg4_packets(payloads: Iterable[bytes]) -> None:
    """Decoders count packed and empty pictures in different ways."""
    for payload in payloads:
        starts = [found.start() for found in _PICTURE.finditer(payload)]
        if len(starts) != 1 or len(payload) - starts[0] <= _MAX_EMPTY_PICTURE_BYTES:
            raise BackendRefusal("MPEG-4 with packed or empty pictures")


def check_mpeg_job(job: Job) -> None:
    """Raise `BackendRefusal` if a sampled picture would not be close to FFmpeg's."""
    index, format_ = job.index, job.index.format
    # An H200 decoded both codecs wrongly at 168x152, and reported no damage.
    if format_.codec != "mpeg4" and (format_.width % 16 or format_.height % 16):
        raise BackendRefusal("MPEG-1 or MPEG-2 whose size is not whole blocks")
    is_b = index.flags & BIDIRECTIONAL != 0
    if any(
        np.sum(~is_b[run.packets[1:]]) > _MAX_PREDICTED_PICTURES for run in job.runs
    ):
        raise BackendRefusal("an MPEG picture far from its keyframe")
    if format_.codec == "mpeg4":
        check_mpeg4_packets(p for run in job.runs for _, p in job.payloads(run))
        if is_b[index.frame_packets[list(job.rows)]].any():
            raise BackendRefusal("MPEG-4 with B-frames")
