# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Sequence parameter sets of H.264 (7.3.2.1, E.1) and HEVC (7.3.2.2, E.2).

Each is read only as far as it bears on the pictures' size, layout and colour.
"""

from dataclasses import replace
from functools import lru_cache

from vllm.multimodal.prepare.colour_tags import (
    FULL_RANGE,
    LEFT,
    LIMITED_RANGE,
    UNTAGGED,
)

from .base import Bits, BitstreamError
from .sequence_header import SequenceHeader

# By chroma_format_idc: the name, and the width and height of a unit of cropping.
_CHROMA_FORMATS = {1: ("420", 2, 2), 2: ("422", 2, 1), 3: ("444", 1, 1)}
_H264_PROFILES_WITH_CHROMA_FORMAT = (44, 83, 86, 100, 110, 118, 122, 128, 138, 244)
# A pixel's width over its height, by aspect_ratio_idc from 1 on (table E-1).
_PIXEL_ASPECTS = (
    *(1, 12 / 11, 10 / 11, 16 / 11, 40 / 33, 24 / 11, 20 / 11, 32 / 11, 80 / 33),
    *(18 / 11, 15 / 11, 64 / 33, 160 / 99, 4 / 3, 3 / 2, 2),
)


def unescaped(unit: bytes) -> bytes:
    return unit.replace(b"\x00\x00\x03", b"\x00\x00")


def _count(bits: Bits, most: int) -> int:
    if (count := bits.read_golomb()) > most:
        raise BitstreamError("a sequence header has a value out of range")
    return count


def _skip_golombs(bits: Bits, count: int) -> None:
    for _ in range(count):
        bits.read_golomb()


def _chroma_format(bits: Bits) -> tuple[str, int, int]:
    number = bits.read_golomb()
    if number not in _CHROMA_FORMATS or (number == 3 and bits.read(1)):
        raise BitstreamError("a sequence has no chroma, or separate planes")
    return _CHROMA_FORMATS[number]


def _bit_depth(bits: Bits) -> int:
    luma, chroma = bits.read_golomb(), bits.read_golomb()
    if luma != chroma:
        raise BitstreamError("a sequence has two bit depths")
    return 8 + luma


def _cropped(
    bits: Bits, header: SequenceHeader, unit_x: int, unit_y: int
) -> SequenceHeader:
    if not bits.read(1):
        return header
    units = (unit_x, unit_x, unit_y, unit_y)
    left, right, top, bottom = (unit * bits.read_golomb() for unit in units)
    return replace(
        header,
        width=header.width - left - right,
        height=header.height - top - bottom,
        crop_origin=(left, top),
    )


def _pixel_aspect(bits: Bits) -> float | None:
    number = bits.read(8)
    if number != 255:
        return dict(enumerate(_PIXEL_ASPECTS, 1)).get(number)
    width, height = bits.read(16), bits.read(16)
    return width / height if height else None


def _with_colours(bits: Bits, header: SequenceHeader) -> SequenceHeader:
    """Read the start of the usability information, which both codecs share."""
    if bits.read(1):
        header = replace(header, pixel_aspect=_pixel_aspect(bits))
    bits.read(bits.read(1))  # overscan
    colorspace, color_range = header.colorspace, header.color_range
    if bits.read(1):
        color_range = FULL_RANGE if bits.read(4) & 1 else LIMITED_RANGE
        if bits.read(1):
            primaries, transfer, colorspace = bits.read(24).to_bytes(3)
            header = replace(header, primaries=primaries, transfer=transfer)
    location = LEFT
    if bits.read(1):
        location, _ = _count(bits, 5) + 1, bits.read_golomb()
    return replace(
        header, colorspace=colorspace, color_range=color_range, chroma_location=location
    )


def _skip_h264_scaling_lists(bits: Bits, count: int) -> None:
    for number in range(count):
        scale = 8
        for _ in range(bits.read(1) and (16 if number < 6 else 64)):
            code = bits.read_golomb()
            scale = (scale + ((code + 1) // 2 if code & 1 else -code // 2)) % 256
            if not scale:
                break


def _h264_delay_bits(bits: Bits) -> int:
    """Read a set of buffering parameters. They size the delays in timing messages."""
    schedules = _count(bits, 31) + 1
    bits.read(8)
    for _ in range(schedules):
        _skip_golombs(bits, 2)
        bits.read(1)
    _, removal, output, _ = (bits.read(5) + 1 for _ in range(4))
    return removal + output


def _h264_pictures(bits: Bits) -> tuple[SequenceHeader, int | None]:
    """The header up to its crop, and `h264_field_flag_offset`."""
    profile, _, level = bits.read(8), bits.read(8), bits.read(8)
    bits.read_golomb()  # id
    (subsampling, unit_x, unit_y), depth = _CHROMA_FORMATS[1], 8
    if profile in _H264_PROFILES_WITH_CHROMA_FORMAT:
        (subsampling, unit_x, unit_y), depth = _chroma_format(bits), _bit_depth(bits)
        if bits.read(2) & 1:
            _skip_h264_scaling_lists(bits, 12 if subsampling == "444" else 8)
    frame_number_bits = _count(bits, 12) + 4
    order_type = _count(bits, 2)
    if order_type == 0:
        bits.read_golomb()
    elif order_type == 1:
        bits.read(1)
        _skip_golombs(bits, 2)
        _skip_golombs(bits, _count(bits, 255))
    _count(bits, 16)  # max_num_ref_frames
    bits.read(1)
    columns, rows = bits.read_golomb() + 1, bits.read_golomb() + 1
    fields = 1 if bits.read(1) else 2
    mixes_fields = fields == 2 and bool(bits.read(1))
    bits.read(1)
    size = (16 * columns, 16 * rows * fields)
    header = SequenceHeader(
        *size, subsampling, depth, is_interlaced=mixes_fields, level=level
    )
    header = _cropped(bits, header, unit_x, unit_y * fields)
    return header, frame_number_bits if fields == 2 else None


@lru_cache(maxsize=256)
def h264_field_flag_offset(unit: bytes) -> int | None:
    """The size of a slice's frame number, if the sequence allows field pictures."""
    try:
        return _h264_pictures(Bits(unescaped(unit[1:])))[1]
    except BitstreamError:
        return None


@lru_cache(maxsize=256)
def read_h264_header(unit: bytes) -> SequenceHeader:
    bits = Bits(unescaped(unit[1:]))
    header, _ = _h264_pictures(bits)
    if not bits.read(1):
        return replace(header, chroma_location=0)

    header = _with_colours(bits, header)
    bits.read(65 * bits.read(1))  # timing
    delay_bits = [_h264_delay_bits(bits) for _ in range(2) if bits.read(1)]
    bits.read(bool(delay_bits))
    if bits.read(1):
        header = replace(header, picture_timing_bits=(delay_bits or [0])[-1])
    if bits.read(1):
        bits.read(1)
        _skip_golombs(bits, 4)
        header = replace(header, reorder_depth=_count(bits, 16))
    return header


def _hevc_level(bits: Bits, sub_layers: int) -> int:
    level = bits.read(96) & 255
    present = [bits.read(2) for _ in range(sub_layers)]
    bits.read(sub_layers and 2 * (8 - sub_layers))
    for flags in present:
        bits.read(88 * (flags >> 1) + 8 * (flags & 1))
    return level


def _skip_hevc_scaling_lists(bits: Bits) -> None:
    for size in range(4):
        for _ in range(6 if size < 3 else 2):
            values = (16, 64, 65, 65)[size] if bits.read(1) else 1
            _skip_golombs(bits, values)


def _skip_hevc_reference_sets(bits: Bits) -> None:
    """Each set can be told as a shift of the one before (7.4.8)."""
    deltas: list[int] = []
    for number in range(_count(bits, 64)):
        if number and bits.read(1):
            shift = (1 - 2 * bits.read(1)) * (bits.read_golomb() + 1)
            kept = [d + shift for d in (*deltas, 0) if bits.read(1) or bits.read(1)]
            deltas = sorted(filter(None, kept), key=lambda d: (d > 0, abs(d)))
            continue
        counts, deltas = (_count(bits, 16), _count(bits, 16)), []
        for sign, count in zip((-1, 1), counts):
            delta = 0
            for _ in range(count):
                delta += sign * (bits.read_golomb() + 1)
                deltas.append(delta)
                bits.read(1)


@lru_cache(maxsize=256)
def read_hevc_header(unit: bytes) -> SequenceHeader:
    bits = Bits(unescaped(unit[2:]))
    sub_layers = bits.read(8) >> 1 & 7
    level = _hevc_level(bits, sub_layers)
    bits.read_golomb()  # id
    subsampling, unit_x, unit_y = _chroma_format(bits)
    size = (bits.read_golomb(), bits.read_golomb())
    # Unlike H.264's, an HEVC picture never takes its colours from the container.
    header = SequenceHeader(
        *size, subsampling, 8, UNTAGGED, LIMITED_RANGE, LEFT, level=level
    )
    header = replace(_cropped(bits, header, unit_x, unit_y), bit_depth=_bit_depth(bits))
    order_bits = _count(bits, 12) + 4
    for _ in range(sub_layers + 1 if bits.read(1) else 1):
        _, depth, _ = bits.read_golomb(), _count(bits, 16), bits.read_golomb()
    header = replace(header, reorder_depth=depth)
    _skip_golombs(bits, 6)  # block sizes
    if bits.read(1) and bits.read(1):
        _skip_hevc_scaling_lists(bits)
    if bits.read(3) & 1:  # pcm_enabled_flag
        bits.read(8)
        _skip_golombs(bits, 2)
        bits.read(1)
    _skip_hevc_reference_sets(bits)
    if bits.read(1):  # long-term references
        bits.read(_count(bits, 32) * (order_bits + 1))
    if bits.read(3) & 1:
        header = _with_colours(bits, header)
        header = replace(header, is_interlaced=bool(bits.read(2) & 1))
    return header if subsampling == "420" else replace(header, chroma_location=0)
