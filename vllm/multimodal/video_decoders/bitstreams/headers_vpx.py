# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The picture formats of VP9 (6.2.2) and AV1 (5.5)."""

from dataclasses import replace
from functools import lru_cache

from vllm.multimodal.prepare.colour_tags import (
    LEFT,
    LIMITED_RANGE,
    RGB,
    TOP_LEFT,
    UNTAGGED,
)

from .base import Bits, BitstreamError
from .sequence_header import SequenceHeader

_VP9_COLORSPACES = (UNTAGGED, 5, 1, 6, 7, 9, 3, RGB)
# By whether chroma has half the width, and half the height.
_SUBSAMPLINGS = {0b11: "420", 0b10: "422", 0b01: "440", 0b00: "444"}


def read_vp9_header(fields: bytes) -> SequenceHeader:
    """`fields` are an entry of `Vp9Bitstream.formats`."""
    if len(fields) != 8:
        raise BitstreamError("a frame has a size but no layout")
    profile, is_12_bit, space, layout = fields[:4]
    is_full_range, halved = divmod(layout >> 1, 4) if profile & 1 else (layout, 0b11)
    return SequenceHeader(
        width=int.from_bytes(fields[4:6]) + 1,
        height=int.from_bytes(fields[6:]) + 1,
        subsampling=_SUBSAMPLINGS[halved],
        bit_depth=8 if profile < 2 else 10 + 2 * is_12_bit,
        colorspace=_VP9_COLORSPACES[space],
        color_range=LIMITED_RANGE + is_full_range,
    )


def _skip_av1_operating_points(bits: Bits) -> None:
    model_bits = 0
    if bits.read(1):  # timing
        bits.read(64)
        if bits.read(1):
            bits.read_golomb()
        if bits.read(1):
            model_bits = 2 * (bits.read(5) + 1) + 1
            bits.read(42)
    has_display_delay = bits.read(1)
    for _ in range(bits.read(5) + 1):
        bits.read(12)
        bits.read(bits.read(5) > 7)  # A high level has a tier.
        if model_bits and bits.read(1):
            bits.read(model_bits)
        if has_display_delay and bits.read(1):
            bits.read(4)


def _skip_av1_motion_tools(bits: Bits) -> None:
    bits.read(4)
    has_order_hints = bits.read(1)
    bits.read(2 * has_order_hints)
    has_screen_tools = bits.read(1) or bits.read(1)
    if has_screen_tools and not bits.read(1):
        bits.read(1)
    bits.read(3 * has_order_hints)


@lru_cache(maxsize=256)
def read_av1_header(content: bytes) -> SequenceHeader:
    """Its size is the largest that a frame may have."""
    bits = Bits(content)
    profile, is_reduced = bits.read(3), bits.read(2) & 1
    if is_reduced:
        bits.read(5)
    else:
        _skip_av1_operating_points(bits)
    width, height = map(bits.read, [bits.read(4) + 1, bits.read(4) + 1])
    if not is_reduced and bits.read(1):
        bits.read(7)  # frame ids
    bits.read(3)
    if not is_reduced:
        _skip_av1_motion_tools(bits)
    bits.read(3)

    depth = 8 + 2 * bits.read(1)
    depth += 2 * (profile == 2 and depth == 10 and bits.read(1))
    if profile != 1 and bits.read(1):
        raise BitstreamError("a sequence has no chroma")
    tags = bits.read(24).to_bytes(3) if bits.read(1) else (None,) * 3
    primaries, transfer, colorspace = tags
    color_range = LIMITED_RANGE + bits.read(1)
    halved = (0b11, 0b00, 0b10)[min(profile, 2)]
    if depth == 12:
        halved = 0b10 | bits.read(1) if bits.read(1) else 0b00
    location = {1: LEFT, 2: TOP_LEFT}.get(bits.read(2)) if halved == 0b11 else None
    layout = (_SUBSAMPLINGS[halved], depth, colorspace, color_range, location)
    header = SequenceHeader(width + 1, height + 1, *layout)
    return replace(header, primaries=primaries, transfer=transfer)
