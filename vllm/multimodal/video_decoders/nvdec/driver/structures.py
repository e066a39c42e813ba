# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""What is passed to the driver's parser and decoder, and back.

The structures are those of the NVIDIA Video Codec SDK's `cuviddec.h` and
`nvcuvid.h`, on 64-bit Linux. A test holds their sizes and offsets.
"""

import ctypes as C
from typing import Final

PREFER_CUVID: Final = 4
END_OF_STREAM: Final = 1
END_OF_PICTURE: Final = 8
IN_PROGRESS: Final = 1
FAULTY: Final = (8, 9)
"""The statuses of a picture that failed, and of one whose fault was concealed."""

_u8, _u32, _u64 = C.c_uint8, C.c_uint32, C.c_uint64
_int, _pointer = C.c_int, C.c_void_p
Area = C.c_short * 4
"""Left, top, right and bottom."""
Callback = C.CFUNCTYPE(_int, _pointer, _pointer)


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


def packet_of(payload: bytes) -> Packet:
    """One picture's bytes, or the end of the stream if there are none."""
    return Packet(END_OF_PICTURE if payload else END_OF_STREAM, len(payload), payload)
