# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Call the driver's NVDEC API, in the CUDA context that torch uses."""

import ctypes as C
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, Final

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
OUT_OF_MEMORY: Final = 2
NOT_SUPPORTED: Final = 801
COMPUTE_MODE: Final = 20
MPS_ENABLED: Final = 133

_u8, _u16, _u32 = C.c_uint8, C.c_uint16, C.c_uint32
_int, _pointer = C.c_int, C.c_void_p


class DecodeCaps(C.Structure):
    """As in the Video Codec SDK's `cuviddec.h`, on 64-bit Linux."""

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
def entry_point(function: str) -> Any:
    library = "libnvcuvid.so.1" if function.startswith("cuvid") else "libcuda.so.1"
    return getattr(C.CDLL(library), function)


def call(function: str, *arguments: object) -> None:
    if code := entry_point(function)(*arguments):
        raise DriverError(function, code)


def device_attribute(attribute: int, device_index: int) -> int | None:
    """None if the driver is too old to know the question."""
    value = _int()
    try:
        call("cuDeviceGetAttribute", C.byref(value), attribute, device_index)
    except DriverError:
        return None
    return value.value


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
