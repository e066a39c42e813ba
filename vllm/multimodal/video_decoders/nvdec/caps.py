# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""What the card's NVDEC can decode, and what a decoder costs in GPU memory."""

import ctypes
import math
from functools import cache
from typing import TYPE_CHECKING, Any

import torch

from vllm.logger import init_logger
from vllm.platforms import current_platform
from vllm.utils.mem_constants import MiB_bytes

from ..base import PYNVVIDEOCODEC_DEFAULT_HW_DECODERS, BackendRefusal
from . import cuvid
from .capacity import Capacity

if TYPE_CHECKING:
    from ..planning.container import StreamFormat
    from ..planning.index import VideoIndex

logger = init_logger(__name__)

DEVICE_INDEX = 0
"""The GPU that decodes, unless this process has been given another."""

# Not VP8: after a call recording changed size, NVDEC silently gave wrong pictures.
CODECS = {"h264": "H264", "hevc": "HEVC", "vp9": "VP9", "av1": "AV1"}
# The other codecs do not reorder, and a packet of theirs can hold hidden frames too,
# so their pictures are counted.
LABELLED_CODECS = ("h264", "hevc")
MPEG_CODECS = ("mpeg1video", "mpeg2video", "mpeg4")
# nvJPEG keeps buffers for the largest picture that it has decoded.
MAX_JPEG_PIXELS = 26_000_000
JPEG_DECODER_BYTES = 256 * MiB_bytes
# torchcodec copies pictures out of the decoder, and a flush returns several at once.
TORCHCODEC_COPIES = 6
# What a process's CUDA context grows by once it runs torch's own kernels.
TORCH_KERNELS_BYTES = 96 * MiB_bytes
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


_device_index: int | None = None


def set_decode_device(index: int) -> None:
    global _device_index
    _device_index = index


def decode_device() -> torch.device:
    """Where this process decodes. An engine's worker only asks of its own GPU."""
    if _device_index is None and torch.cuda.is_initialized():
        return torch.device("cuda", torch.cuda.current_device())
    return torch.device("cuda", _device_index or DEVICE_INDEX)


@cache
def load_nvdec() -> Any:
    """Import PyNvVideoCodec, which needs the driver's video libraries."""
    import PyNvVideoCodec

    return PyNvVideoCodec


@cache
def _caps(
    codec: str, bit_depth: int, chroma: int = cuvid.CHROMA_420
) -> cuvid.DecodeCaps | None:
    """Ask the driver, once and in torch's own context. None if that fails.

    A lack of memory may pass, so it is raised, and the next call asks again.
    """
    caps = cuvid.DecodeCaps(cuvid.CODEC_IDS[codec], chroma, bit_depth - 8)
    try:
        with cuvid.raising_out_of_memory(), cuvid.in_context(decode_device().index):
            cuvid.call("cuvidGetDecoderCaps", ctypes.byref(caps))
    except (OSError, cuvid.DriverError) as error:
        logger.warning_once("Cannot ask NVDEC what it decodes: %s.", str(error))
        return None
    return caps


@cache
def count_engines() -> int:
    """The card's NVDEC engines: 0 without a card, or without its video libraries."""
    if not current_platform.is_cuda():
        return 0
    try:
        load_nvdec()
    except Exception:
        # PyNvVideoCodec's errors share no other base class.
        return 0
    try:
        caps = _caps("h264", 8, cuvid.CHROMA_420)
    except torch.OutOfMemoryError as error:
        logger.warning_once("Cannot count NVDEC's engines: %s.", str(error))
        return 0
    return caps.num_decoder_engines if caps else 0


def default_hw_decoders(api_process_count: int = 1) -> int:
    """Enough decoders in each API process for all of them to fill the engines."""
    share = math.ceil(count_engines() / max(1, api_process_count))
    return max(PYNVVIDEOCODEC_DEFAULT_HW_DECODERS, share)


def torchcodec_decoders(api_process_count: int = 1) -> int:
    """The same for torchcodec, which cannot count engines. It assumes 8."""
    return max(PYNVVIDEOCODEC_DEFAULT_HW_DECODERS, 8 // max(1, api_process_count))


def _picture_bytes(width: int, height: int, bit_depth: int) -> int:
    return width * height * 3 // 2 * math.ceil(bit_depth / 8)


def decoder_bytes(
    width: int, height: int, bit_depth: int = 8, is_level_6: bool = False
) -> int:
    """An estimate of one decoder's reference and output surfaces.

    At 4K on an H200, H.264 took 208 MiB, VP9 246, HEVC 256 and 10-bit HEVC 480. Only
    level 6 allows 16 references at that size, with which H.264 took 376.
    """
    pictures = 28 if is_level_6 else 17
    return 64 * MiB_bytes + pictures * _picture_bytes(width, height, bit_depth)


def working_bytes(
    scratch: int, size: tuple[int, int], bit_depth: int, excess: int, copies: int
) -> int:
    """What a decoder leases while it works, with room for the allocators' rounding.

    `excess` is what it takes beyond the bytes set aside for a decoder, and `copies`
    how many pictures its library holds outside it.
    """
    held = scratch + copies * _picture_bytes(*size, bit_depth)
    return math.ceil(1.4 * held + 1.1 * max(0, excess))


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
    """`check_stream` for torchcodec, whose adapter takes fewer kinds of stream."""
    format_ = index.format
    if format_.codec not in CODECS:
        raise BackendRefusal(f"codec {format_.codec}")
    if format_.pix_fmt not in BIT_DEPTHS:
        raise BackendRefusal(f"pixel format {format_.pix_fmt}")
    # It would pad or rescale these in a way of its own.
    if format_.width % 2 or format_.height % 2:
        raise BackendRefusal("an odd width or height")
    check_stream(index)


def check_card(format_: "StreamFormat", max_size: tuple[int, int] | None) -> None:
    """Raise `BackendRefusal` if a stream is beyond this card or its settings."""
    width, height = format_.width, format_.height
    if max_size and (width > max_size[0] or height > max_size[1]):
        raise BackendRefusal("a size over max_width or max_height")

    chroma, bit_depth = LAYOUTS[format_.pix_fmt]
    caps = _caps(format_.codec, bit_depth, chroma)
    if caps is None:
        raise BackendRefusal("a GPU that does not say what it decodes")
    if not caps.supported:
        layout = " 4:4:4" * (chroma == cuvid.CHROMA_444)
        raise BackendRefusal(f"{bit_depth}-bit{layout} {format_.codec} on this GPU")
    if not card_takes(Capacity(format_.codec, chroma, bit_depth, width, height, 1)):
        raise BackendRefusal(f"a size outside this GPU's range for {format_.codec}")


def card_takes(size: Capacity) -> bool:
    caps = _caps(size.codec, size.bit_depth, size.chroma)
    return (
        caps is not None
        and caps.width_min <= size.width <= caps.width_max
        and caps.height_min <= size.height <= caps.height_max
        and math.ceil(size.width / 16) * math.ceil(size.height / 16) <= caps.mb_num_max
    )
