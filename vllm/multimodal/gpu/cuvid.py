# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The few calls of the driver's NVDEC API that the decoder makes.

The structures are those of the NVIDIA Video Codec SDK's `cuviddec.h` and
`nvcuvid.h`, on 64-bit Linux. A test holds their sizes and offsets.
"""

import ctypes as C
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Final

import torch

CODEC_IDS: Final = {
    "mpeg1video": 0,
    "mpeg2video": 1,
    "mpeg4": 2,
    "h264": 4,
    "hevc": 8,
    "vp9": 10,
    "av1": 11,
}
CHROMA_420: Final = 1
CHROMA_444: Final = 3
PREFER_CUVID: Final = 4
END_OF_STREAM: Final = 1
END_OF_PICTURE: Final = 8
IN_PROGRESS: Final = 1
FAULTY: Final = (8, 9)
"""The statuses of a picture that failed, and of one whose fault was concealed."""
OUT_OF_MEMORY: Final = 2
NOT_SUPPORTED: Final = 801

_u8, _u16, _u32, _u64 = C.c_uint8, C.c_uint16, C.c_uint32, C.c_uint64
_int, _pointer = C.c_int, C.c_void_p
Area = C.c_short * 4
"""Left, top, right and bottom."""
Callback = C.CFUNCTYPE(_int, _pointer, _pointer)


class DecodeCaps(C.Structure):
    _fields_ = (
        ("codec", _int),
        ("chroma", _int),
        ("extra_bits", _u32),
        ("_reserved", _u32 * 3),
        ("supported", _u8),
        ("num_decoder_engines", _u8),
        ("output_formats", _u16),
        ("width_max", _u32),
        ("height_max", _u32),
        ("mb_num_max", _u32),
        ("width_min", _u16),
        ("height_min", _u16),
        ("_rest", _u32 * 11),
    )


class VideoFormat(C.Structure):
    _fields_ = (
        ("codec", _int),
        ("rate", _u32 * 2),
        ("is_progressive", _u8),
        ("extra_bits", _u8),
        ("extra_chroma_bits", _u8),
        ("min_surfaces", _u8),
        ("width", _u32),
        ("height", _u32),
        ("area", _int * 4),
        ("chroma", _int),
    )


class CreateInfo(C.Structure):
    _fields_ = (
        ("width", _u64),
        ("height", _u64),
        ("surfaces", _u64),
        ("codec", _int),
        ("chroma", _int),
        ("flags", _u64),
        ("extra_bits", _u64),
        ("intra_only", _u64),
        ("max_width", _u64),
        ("max_height", _u64),
        ("_reserved", _u64),
        ("area", Area),
        ("output_format", _int),
        ("deinterlace_mode", _int),
        ("target_width", _u64),
        ("target_height", _u64),
        ("output_surfaces", _u64),
        ("_rest", _u64 * 7),
    )


class ReconfigureInfo(C.Structure):
    _fields_ = (
        ("width", _u32),
        ("height", _u32),
        ("target_width", _u32),
        ("target_height", _u32),
        ("surfaces", _u32),
        ("_reserved", _u32 * 12),
        ("area", Area),
        ("_rest", _u32 * 13),
    )


class ParserParams(C.Structure):
    _fields_ = (
        ("codec", _int),
        ("surfaces", _u32),
        ("clock_rate", _u32),
        ("error_threshold", _u32),
        ("display_delay", _u32),
        ("_reserved", _u32 * 5),
        ("user_data", _pointer),
        ("on_sequence", Callback),
        ("on_decode", Callback),
        ("on_display", Callback),
        ("_rest", _pointer * 8),
    )


class Packet(C.Structure):
    _fields_ = (("flags", _u64), ("size", _u64), ("data", C.c_char_p), ("stamp", _u64))


class PictureParams(C.Structure):
    """Only its start, as the parser allocates it."""

    _fields_ = (
        ("size_in_macroblocks", _int * 2),
        ("surface", _int),
        ("is_field", _int),
        ("is_bottom_field", _int),
        ("is_second_field", _int),
        ("_bitstream", _u64 * 4),
        ("is_reference", _int),
        ("is_intra", _int),
    )


class DisplayInfo(C.Structure):
    _fields_ = (("surface", _int), ("is_progressive", _int), ("_rest", _u64 * 2))


class MapParams(C.Structure):
    _fields_ = (
        ("is_progressive", _int),
        ("_reserved", _u64 * 6),
        ("stream", _pointer),
        ("_rest", _u64 * 25),
    )


class DecodeStatus(C.Structure):
    _fields_ = (("status", _int), ("_rest", _u64 * 23))


class DriverError(RuntimeError):
    def __init__(self, function: str, code: int) -> None:
        super().__init__(f"{function} failed with CUDA error {code}")
        self.code = code


@contextmanager
def raising_out_of_memory() -> Iterator[None]:
    """Raise a lack of memory as torch's. It is the server's fault, not the file's."""
    try:
        yield
    except DriverError as error:
        if error.code == OUT_OF_MEMORY:
            raise torch.OutOfMemoryError(f"NVDEC is out of memory: {error}") from None
        raise


@cache
def _library(function: str) -> C.CDLL:
    # Parsing only computes, briefly, and calls back twice for each picture. It keeps
    # the GIL, since winning that back each time costs more than the parsing.
    loader = C.PyDLL if function == "cuvidParseVideoData" else C.CDLL
    return loader("libnvcuvid.so.1" if function.startswith("cuvid") else "libcuda.so.1")


def call(function: str, *arguments: object) -> None:
    if code := getattr(_library(function), function)(*arguments):
        raise DriverError(function, code)


@cache
def primary_context(device_index: int) -> C.c_void_p:
    """The context that torch uses too. It lasts as long as the process."""
    device, context = _int(), _pointer()
    call("cuInit", 0)
    call("cuDeviceGet", C.byref(device), device_index)
    call("cuDevicePrimaryCtxRetain", C.byref(context), device)
    return context


@contextmanager
def in_context(device_index: int) -> Iterator[None]:
    call("cuCtxPushCurrent_v2", primary_context(device_index))
    try:
        yield
    finally:
        call("cuCtxPopCurrent_v2", None)
