# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The Triton kernels of the GPU's fit. None is compiled anew for a picture's size.

`convert` follows swscale's x86 routines. The usual ones truncate each product, so
they are about one level darker than the textbook formula.
"""

from vllm.triton_utils import tl, triton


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


@triton.jit
def _stored_place(pixel, left, top, columns, rows, turn):  # type: ignore[no-untyped-def]
    """The row and column in the decoded picture of a pixel of the turned window."""
    is_transposed = (turn & 1) != 0
    out_width = tl.where(is_transposed, rows, columns)
    out_height = tl.where(is_transposed, columns, rows)
    row, column = pixel // out_width, pixel % out_width
    column = tl.where((turn & 2) != 0, out_width - 1 - column, column)
    row = tl.where((turn & 4) != 0, out_height - 1 - row, row)
    y, x = tl.where(is_transposed, column, row), tl.where(is_transposed, row, column)
    return top + y, left + x


# Triton would compile anew for an integer that is 1, or a multiple of 16.
_GEOMETRY = "address pitch height width left top columns rows turn chroma_mode"
_CONVERT_INTS = f"{_GEOMETRY} by_field black k_y k_rv k_gu k_gv k_bu"


@triton.jit(do_not_specialize=_CONVERT_INTS.split())
def convert(  # type: ignore[no-untyped-def]
    address: tl.int64,
    pitch,
    rgb,
    height,
    width,
    left,
    top,
    columns,
    rows,
    turn,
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
    """`chroma_mode` is a `gpu_fit._Chroma`. As a variable, it needs no compiling."""
    pixel = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask = pixel < rows * columns
    y, x = _stored_place(pixel, left, top, columns, rows, turn)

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


@triton.jit
def _any_sample(surface, at, size, mask):  # type: ignore[no-untyped-def]
    """A sample of `size` bytes, in 16 bits."""
    low = tl.load(surface + at * size, mask & (size == 2), 0).to(tl.int32)
    high = tl.load(surface + at * size + size - 1, mask, 0).to(tl.int32)
    return (high * 256 + low).to(tl.float32)


@triton.jit
def _dot(row, a, b, c):  # type: ignore[no-untyped-def]
    return tl.load(row) * a + tl.load(row + 1) * b + tl.load(row + 2) * c


@triton.jit
def _entry(table, value):  # type: ignore[no-untyped-def]
    return tl.load(table + tl.minimum(tl.maximum(value + 0.5, 0), 65535).to(tl.int32))


@triton.jit(do_not_specialize=[*_GEOMETRY.split(), "size"])
def tone_map(  # type: ignore[no-untyped-def]
    address: tl.int64,
    pitch,
    rgb,
    height,
    width,
    left,
    top,
    columns,
    rows,
    turn,
    chroma_mode,
    size,
    signal,
    light,
    luminance,
    gain,
    gamut,
    coding,
    BLOCK: tl.constexpr,
):
    """As `convert`, for HDR. It takes a `signal_matrix` and a `ToneMap`'s tables."""
    pixel = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask = pixel < rows * columns
    y, x = _stored_place(pixel, left, top, columns, rows, turn)
    surface = tl.cast(address, tl.int64).to(tl.pointer_type(tl.uint8))
    plane = (height + height % 2) * pitch
    is_planar = chroma_mode == 3
    at_u = plane + tl.where(is_planar, y * pitch + x, y // 2 * pitch + x // 2 * 2)
    luma = _any_sample(surface, y * pitch + x, size, mask)
    u = _any_sample(surface, at_u, size, mask)
    v = _any_sample(surface, at_u + tl.where(is_planar, plane, 1), size, mask)

    red = _entry(light, _dot(signal, luma, u, v) + tl.load(signal + 3))
    green = _entry(light, _dot(signal + 4, luma, u, v) + tl.load(signal + 7))
    blue = _entry(light, _dot(signal + 8, luma, u, v) + tl.load(signal + 11))
    scale = _entry(gain, tl.sqrt(_dot(luminance, red, green, blue)))
    for channel in tl.static_range(3):
        value = scale * _dot(gamut + 3 * channel, red, green, blue)
        tl.store(rgb + pixel * 3 + channel, _entry(coding, value), mask)


@triton.jit(do_not_specialize=["count", "old", "new", "inner", "taps", "is_cubic"])
def resample(  # type: ignore[no-untyped-def]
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
