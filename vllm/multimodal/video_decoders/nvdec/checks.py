# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Which streams NVDEC decodes to the pictures that FFmpeg gives."""

import math
from typing import TYPE_CHECKING

from vllm.multimodal.gpu import cuvid
from vllm.multimodal.gpu.nvdec_card import decode_caps
from vllm.multimodal.loading.fallbacks import BackendRefusal, FallbackReason

from .capacity import Capacity

if TYPE_CHECKING:
    from vllm.multimodal.prepare.stream_format import StreamFormat

    from ..planning.index import VideoIndex


# Not VP8: after a call recording changed size, NVDEC silently gave wrong pictures.
CODECS = {"h264": "H264", "hevc": "HEVC", "vp9": "VP9", "av1": "AV1"}
# The other codecs do not reorder, and a packet of theirs can hold hidden frames too,
# so their pictures are counted.
LABELLED_CODECS = ("h264", "hevc")
MPEG_CODECS = ("mpeg1video", "mpeg2video", "mpeg4")
BIT_DEPTHS = {"yuv420p": 8, "yuvj420p": 8, "yuv420p10le": 10}
# The chroma format and bit depth of each pixel format that the GPU's fit takes.
LAYOUTS = {
    f"yuv{prefix}{subsampling}p{suffix}": (chroma, depth)
    for subsampling, chroma in ((420, cuvid.CHROMA_420), (444, cuvid.CHROMA_444))
    for prefix, suffix, depth in (
        ("", "", 8),
        ("j", "", 8),
        ("", "10le", 10),
        ("", "12le", 12),
    )
}


def check_stream(index: "VideoIndex") -> None:
    """Raise `BackendRefusal` unless NVDEC would give the pictures that FFmpeg does."""
    format_ = index.format
    if format_.codec not in cuvid.CODEC_IDS:
        raise BackendRefusal(f"codec {format_.codec}")
    if format_.pix_fmt not in LAYOUTS:
        raise BackendRefusal(f"pixel format {format_.pix_fmt}")
    # The driver's parser takes such a crop from the other edges.
    if index.header and any(index.header.crop_origin):
        raise BackendRefusal("a crop on the left or top")
    index.require_one_format()


def check_format(index: "VideoIndex") -> None:
    """`check_stream` for NVDEC's libraries, which take fewer kinds of stream."""
    format_ = index.format
    if format_.codec not in CODECS:
        raise BackendRefusal(f"codec {format_.codec}")
    if format_.pix_fmt not in BIT_DEPTHS:
        raise BackendRefusal(f"pixel format {format_.pix_fmt}")
    # They would pad or rescale these in a way of their own.
    if format_.width % 2 or format_.height % 2:
        raise BackendRefusal("an odd width or height")
    check_stream(index)


def check_card(format_: "StreamFormat", max_size: tuple[int, int] | None) -> None:
    """Raise `BackendRefusal` if a stream is beyond this card or its settings."""
    width, height = format_.width, format_.height
    if max_size and (width > max_size[0] or height > max_size[1]):
        raise BackendRefusal(
            "a size over max_width or max_height", reason=FallbackReason.SIZE
        )

    chroma, bit_depth = LAYOUTS[format_.pix_fmt]
    caps = decode_caps(format_.codec, bit_depth, chroma)
    if caps is None:
        raise BackendRefusal("a GPU that does not say what it decodes")
    if not caps.supported:
        layout = " 4:4:4" * (chroma == cuvid.CHROMA_444)
        raise BackendRefusal(f"{bit_depth}-bit{layout} {format_.codec} on this GPU")
    if not card_takes(Capacity(format_.codec, chroma, bit_depth, width, height, 1)):
        raise BackendRefusal(
            f"a size outside this GPU's range for {format_.codec}",
            reason=FallbackReason.SIZE,
        )


def card_takes(size: Capacity) -> bool:
    caps = decode_caps(size.codec, size.bit_depth, size.chroma)
    return (
        caps is not None
        and caps.width_min <= size.width <= caps.width_max
        and caps.height_min <= size.height <= caps.height_max
        and math.ceil(size.width / 16) * math.ceil(size.height / 16) <= caps.mb_num_max
    )
