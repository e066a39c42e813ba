# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Tell the format of a stream's pictures from its headers, as FFmpeg would by decoding.

A stream's own colour tags overrule its container's, by rules that differ between
codecs. The tests hold the result to FFmpeg's pictures.
"""

from collections.abc import Callable
from dataclasses import replace

from vllm.multimodal.prepare.colour_tags import FULL_RANGE, RGB, UNTAGGED
from vllm.multimodal.prepare.stream_format import StreamFormat

from ..bitstreams.base import Bits, Bitstream, BitstreamError
from ..bitstreams.headers_nal import read_h264_header, read_hevc_header
from ..bitstreams.headers_vpx import read_av1_header, read_vp9_header
from ..bitstreams.nal import H264Bitstream
from ..bitstreams.sequence_header import SequenceHeader

_READERS: dict[str, Callable[[bytes], SequenceHeader]] = {
    "av1": read_av1_header,
    "h264": read_h264_header,
    "hevc": read_hevc_header,
    "vp9": read_vp9_header,
}
# For an H.264 stream that reorders without saying how far. FFmpeg widens it at need.
_USUAL_REORDER_DEPTH = 4
# By H.264's pic_struct: one field, or two that are shown one after the other.
_FIELD_STRUCTURES = (1, 2, 3, 4)


def _completed_h264(
    header: SequenceHeader, format_: StreamFormat, bitstream: H264Bitstream
) -> SequenceHeader:
    if header.reorder_depth is None and bitstream.may_reorder:
        depth = max(format_.reorder_depth, _USUAL_REORDER_DEPTH)
        header = replace(header, reorder_depth=depth)
    if header.picture_timing_bits is not None and bitstream.first_timing:
        structure = Bits(bitstream.first_timing).read(header.picture_timing_bits + 4)
        if structure & 15 in _FIELD_STRUCTURES:
            header = replace(header, is_interlaced=True)
    # A container may crop within the last macroblock.
    sizes = zip((format_.width, format_.height), (header.width, header.height))
    if not any(header.crop_origin) and all(
        (own - 1) // 16 * 16 < stated <= own for stated, own in sizes
    ):
        header = replace(header, width=format_.width, height=format_.height)
    return header


def read_header(format_: StreamFormat, bitstream: Bitstream) -> SequenceHeader | None:
    """The header of a scanned stream. None if only a decoder can tell its format."""
    if format_.codec not in _READERS or len(bitstream.formats) != 1:
        return None
    try:
        header = _READERS[format_.codec](*bitstream.formats)
        if isinstance(bitstream, H264Bitstream):
            header = _completed_h264(header, format_, bitstream)
    except BitstreamError:
        return None
    if bitstream.preferred_transfer:
        header = replace(header, transfer=bitstream.preferred_transfer)
    is_stated_size = (header.width, header.height) == (format_.width, format_.height)
    # AV1's header has only the largest size that a frame may have.
    if format_.codec == "av1" and not is_stated_size:
        return None
    is_rgb = with_header(format_, header).colorspace == RGB
    return None if is_rgb else header


def with_header(format_: StreamFormat, header: SequenceHeader) -> StreamFormat:
    names = ("colorspace", "color_range", "chroma_location", "reorder_depth", "level")
    stated = {n: value for n in names if (value := getattr(header, n)) is not None}
    tags = {"primaries": header.primaries, "transfer": header.transfer}
    stated |= {n: value for n, value in tags.items() if value not in (None, UNTAGGED)}
    format_ = replace(
        format_,
        width=header.width,
        height=header.height,
        pix_fmt=header.pix_fmt,
        is_interlaced=format_.is_interlaced or header.is_interlaced,
        # Here it is the container that overrules, as in players.
        pixel_aspect=format_.pixel_aspect or header.pixel_aspect,
        **stated,
    )
    # These two decoders also state full range in the pixel format's name.
    has_range_in_name = format_.codec == "h264" or (
        format_.codec == "hevc" and header.subsampling == "420"
    )
    if has_range_in_name and (format_.color_range, header.bit_depth) == (FULL_RANGE, 8):
        return replace(format_, pix_fmt=f"yuvj{header.subsampling}p")
    return format_
