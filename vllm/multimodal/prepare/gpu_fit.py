# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Convert, turn and resize one picture on the GPU, to the bytes the CPU path gives.

The arithmetic follows swscale's x86 routines. The usual ones truncate each product,
so they are about one level darker than the textbook formula.
"""

import math
import threading
from enum import IntEnum

import torch

from vllm.triton_utils import tl, triton

from ..video_decoders.base import BackendRefusal
from ..video_decoders.nvdec.colours import LUMA_WEIGHTS
from ..video_decoders.planning.container import StreamFormat
from .fit import FrameOutput, Size

_BLOCK = 1024
_RESAMPLE_BLOCK = 512
# Triton compiles a kernel on first use, and not safely from several threads.
launching = threading.Lock()


@triton.jit
def _cubic(distance, a: tl.constexpr):  # type: ignore[no-untyped-def]
    t = tl.abs(distance)
    near = ((a + 2) * t - (a + 3)) * t * t + 1
    far = a * (((t - 5) * t + 8) * t - 4)
    return tl.where(t < 1, near, tl.where(t < 2, far, 0.0))


@triton.jit
def _store_byte(target, value, mask):  # type: ignore[no-untyped-def]
    tl.store(target, tl.minimum(tl.maximum(value, 0), 255).to(tl.uint8), mask)


@triton.jit
def _sample(pointer, mask, DEEP: tl.constexpr):  # type: ignore[no-untyped-def]
    """A sample, in 16 bits."""
    value = tl.load(pointer, mask, 0).to(tl.int32)
    return value & 0xFFFF if DEEP else value << 8


_CONVERT_INTS = """address height width pitch transpose flip_x flip_y chroma_mode
by_field black k_y k_rv k_gu k_gv k_bu"""


@triton.jit(do_not_specialize=_CONVERT_INTS.split())
def _convert(  # type: ignore[no-untyped-def]
    address: tl.int64,
    rgb,
    height,
    width,
    pitch,
    transpose,
    flip_x,
    flip_y,
    chroma_mode,
    by_field,
    black,
    k_y,
    k_rv,
    k_gu,
    k_gv,
    k_bu,
    chroma_x,
    chroma_y,
    DEEP: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """`chroma_mode` is a `_Chroma`. It is no constant, so none needs compiling."""
    pixel = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask = pixel < height * width
    out_width = tl.where(transpose != 0, height, width)
    out_height = tl.where(transpose != 0, width, height)
    row, column = pixel // out_width, pixel % out_width
    row = tl.where(flip_y != 0, out_height - 1 - row, row)
    column = tl.where(flip_x != 0, out_width - 1 - column, column)
    y = tl.where(transpose != 0, column, row)
    x = tl.where(transpose != 0, row, column)

    # Triton's launcher refuses a pointer to memory that NVDEC has mapped.
    surface = tl.cast(address, tl.int64).to(
        tl.pointer_type(tl.int16 if DEEP else tl.uint8)
    )
    chroma_rows, chroma_columns = (height + 1) // 2, (width + 1) // 2
    plane = 2 * chroma_rows * pitch
    luma = _sample(surface + y * pitch + x, mask, DEEP)
    if chroma_mode == 0:
        chroma_row = tl.where(by_field != 0, y // 4 * 2 + y % 2, y // 2)
        pair = surface + plane + chroma_row * pitch + x // 2 * 2
        u, v = _sample(pair, mask, DEEP), _sample(pair + 1, mask, DEEP)
    elif chroma_mode == 3:
        u = _sample(surface + plane + y * pitch + x, mask, DEEP)
        v = _sample(surface + 2 * plane + y * pitch + x, mask, DEEP)
    else:
        each_x = (x + 0.5) * chroma_columns / width - 0.5
        at_x = tl.where(chroma_mode == 1, x // 2, each_x) + chroma_x
        at_y = (y + 0.5) * chroma_rows / height - 0.25 - chroma_y / 2
        sum_u, sum_v = tl.zeros([BLOCK], tl.float32), tl.zeros([BLOCK], tl.float32)
        for tap in range(16):
            tap_x = tl.floor(at_x) + (tap % 4 - 1)
            tap_y = tl.floor(at_y) + (tap // 4 - 1)
            weight = _cubic(at_x - tap_x, -0.6) * _cubic(at_y - tap_y, -0.6)
            source_x = tl.minimum(tl.maximum(tap_x.to(tl.int32), 0), chroma_columns - 1)
            source_y = tl.minimum(tl.maximum(tap_y.to(tl.int32), 0), chroma_rows - 1)
            near = surface + plane + source_y * pitch + source_x * 2
            sum_u += weight * _sample(near, mask, DEEP)
            sum_v += weight * _sample(near + 1, mask, DEEP)
        u, v = tl.floor(sum_u + 0.5).to(tl.int32), tl.floor(sum_v + 0.5).to(tl.int32)

    if chroma_mode < 2:
        # In 11 bits, with the offsets that swscale adds after interpolating.
        luma = (((luma >> 5) + 4 * chroma_mode - black) * k_y) >> 16
        u = ((u + 80 * chroma_mode) >> 5) - 1024
        v = ((v + 80 * chroma_mode) >> 5) - 1024
        red = luma + ((v * k_rv) >> 16)
        green = luma + ((u * k_gu) >> 16) + ((v * k_gv) >> 16)
        blue = luma + ((u * k_bu) >> 16)
    else:
        luma = (luma - 32 * black) * k_y + (1 << 20)
        u, v = u - 32768, v - 32768
        red = (luma + v * k_rv) >> 21
        green = (luma + u * k_gu + v * k_gv) >> 21
        blue = (luma + u * k_bu) >> 21
    target = rgb + pixel * 3
    _store_byte(target, red, mask)
    _store_byte(target + 1, green, mask)
    _store_byte(target + 2, blue, mask)


@triton.jit(do_not_specialize=["count", "old", "new", "inner", "taps", "is_cubic"])
def _resample(  # type: ignore[no-untyped-def]
    source, target, count, old, new, inner, taps, is_cubic, BLOCK: tl.constexpr
):
    """Resize the middle axis of [outer, old, inner, 3], with an antialiased filter."""
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask = at < count
    line = source + (at // (new * inner) * old * inner + at % inner) * 3
    scale = old / new
    stretch = tl.maximum(scale, 1.0)
    centre = (at // inner % new + 0.5) * scale
    first = tl.floor(centre - taps / 2 + 0.5).to(tl.int32)
    red, green = tl.zeros([BLOCK], tl.float32), tl.zeros([BLOCK], tl.float32)
    blue, weights = tl.zeros([BLOCK], tl.float32), tl.zeros([BLOCK], tl.float32)
    for tap in range(taps):
        position = first + tap
        inside = (position >= 0) & (position < old)
        distance = (position + 0.5 - centre) / stretch
        tent = tl.maximum(1 - tl.abs(distance), 0.0)
        weight = tl.where(is_cubic != 0, _cubic(distance, -0.5), tent)
        weight = tl.where(inside, weight, 0.0)
        pixel = line + position * inner * 3
        red += weight * tl.load(pixel, mask & inside, 0)
        green += weight * tl.load(pixel + 1, mask & inside, 0)
        blue += weight * tl.load(pixel + 2, mask & inside, 0)
        weights += weight
    _store_byte(target + at * 3, tl.floor(red / weights + 0.5), mask)
    _store_byte(target + at * 3 + 1, tl.floor(green / weights + 0.5), mask)
    _store_byte(target + at * 3 + 2, tl.floor(blue / weights + 0.5), mask)


def _stage_sizes(source: Size, output: FrameOutput) -> list[Size]:
    """Like the CPU's, the resize goes across first, and rounds between passes."""
    stages = [source, (source[0], output.width), (output.height, output.width)]
    return list(dict.fromkeys(stages))


def scratch_bytes(source: Size, output: FrameOutput) -> int:
    """The GPU memory that one `GpuFitter` holds."""
    return sum(height * width * 3 for height, width in _stage_sizes(source, output))


def _resize(source: torch.Tensor, target: torch.Tensor, is_cubic: bool) -> None:
    axis = 0 if source.shape[1] == target.shape[1] else 1
    old, new = source.shape[axis], target.shape[axis]
    taps = math.ceil((4 if is_cubic else 2) * max(old / new, 1))
    pixels = target.numel() // 3
    _resample[(math.ceil(pixels / _RESAMPLE_BLOCK),)](
        source,
        target,
        pixels,
        old,
        new,
        source.stride(axis) // 3,
        taps,
        int(is_cubic),
        BLOCK=_RESAMPLE_BLOCK,
    )


def resize_picture(picture: torch.Tensor, output: FrameOutput) -> torch.Tensor:
    """Resize contiguous HWC RGB, on the current stream."""
    for size in _stage_sizes((picture.shape[0], picture.shape[1]), output)[1:]:
        source, picture = picture, picture.new_empty((*size, 3))
        with launching:
            _resize(source, picture, output.filter != "bilinear")
    return picture


class _Chroma(IntEnum):
    """How swscale finds a pixel's chroma."""

    NEAREST = 0
    INTERPOLATED_FOR_PAIRS = 1
    INTERPOLATED = 2
    ITS_OWN = 3

    @classmethod
    def of(cls, format_: StreamFormat) -> "_Chroma":
        if "444" in format_.pix_fmt:
            return cls.ITS_OWN
        if format_.pix_fmt.endswith("420p") and format_.height % 2 == 0:
            return cls.NEAREST
        return cls.INTERPOLATED if format_.width % 2 else cls.INTERPOLATED_FOR_PAIRS


class GpuFitter:
    """Fits pictures one at a time, on the current stream."""

    def __init__(
        self, format_: StreamFormat, output: FrameOutput, device: torch.device
    ) -> None:
        self._format, self._chroma = format_, _Chroma.of(format_)
        height, width = (n + n % 2 for n in (format_.height, format_.width))
        is_planar = self._chroma is _Chroma.ITS_OWN
        self._shape = (height * 3 if is_planar else height * 3 // 2, width)
        self._is_cubic = output.filter != "bilinear"
        self._stages = [
            torch.empty((*size, 3), dtype=torch.uint8, device=device)
            for size in _stage_sizes(format_.upright_size, output)
        ]

        kr, kb = LUMA_WEIGHTS[format_.colorspace]
        is_full_range = format_.color_range == 2 or format_.pix_fmt.startswith("yuvj")
        luma, chroma = (1, 1) if is_full_range else (255 / 219, 255 / 224)
        red, blue = 2 * (1 - kr) * chroma, 2 * (1 - kb) * chroma
        green = 1 - kr - kb
        gains = (luma, red, -blue * kb / green, -red * kr / green, blue)
        # FFmpeg's chroma locations: 1 left, 3 top left, 4 top, 5 and 6 bottom.
        location = format_.chroma_location
        self._colour = (
            0 if is_full_range else 16 * 8,
            *(round(gain * 8192) for gain in gains),
            0.25 if location in (1, 3, 5) else 0.0,
            {3: 0.0, 4: 0.0, 5: 1.0, 6: 1.0}.get(location, 0.5),
        )

    def fit(self, surface: torch.Tensor, by_field: bool = False) -> torch.Tensor:
        """A picture as HWC RGB, which the next call overwrites.

        `surface` has the luma rows, padded to an even size, and then interleaved
        4:2:0 chroma or the two planes of 4:4:4. Samples deeper than 8 bits fill the
        top of 16. `by_field` is for an interlaced picture.
        """
        format_, turn = self._format, self._format.orientation
        if surface.shape != self._shape:
            raise BackendRefusal("a picture of another size than its header's")
        if by_field and (self._chroma is not _Chroma.NEAREST or format_.height % 4):
            raise BackendRefusal("interlaced video of this size")
        with launching:
            _convert[(math.ceil(format_.height * format_.width / _BLOCK),)](
                surface.data_ptr(),
                self._stages[0],
                format_.height,
                format_.width,
                surface.stride(0),
                int(turn.transpose),
                int(turn.flip_x),
                int(turn.flip_y),
                int(self._chroma),
                int(by_field),
                *self._colour,
                DEEP=surface.element_size() == 2,
                BLOCK=_BLOCK,
            )
            for source, target in zip(self._stages, self._stages[1:]):
                _resize(source, target, self._is_cubic)
        return self._stages[-1]
