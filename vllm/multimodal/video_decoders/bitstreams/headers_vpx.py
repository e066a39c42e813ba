# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The picture formats of VP9 (6.2.2) and AV1 (5.5)."""

from dataclasses import dataclass, replace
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
_KEY_FRAME, _SWITCH_FRAME = 0, 3
# An AV1 sequence can leave a choice of tools to each of its frames.
_PER_FRAME = 2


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


@dataclass
class Av1Sequence:
    """The part of a sequence header that comes before its colours."""

    profile: int = 0
    is_reduced: bool = False
    width: int = 0
    """That of the largest frame, as is the height."""
    height: int = 0
    time_bits: int = 0
    id_bits: int = 0
    screen_tools: int = 0
    integer_motion: int = _PER_FRAME

    @classmethod
    def read(cls, bits: Bits) -> "Av1Sequence":
        self = cls(bits.read(3), bool(bits.read(2) & 1))
        if self.is_reduced:
            bits.read(5)
        else:
            self._read_operating_points(bits)
        sides = [bits.read(4) + 1, bits.read(4) + 1]
        self.width, self.height = (bits.read(count) + 1 for count in sides)
        if not self.is_reduced and bits.read(1):
            self.id_bits = bits.read(4) + bits.read(3) + 3
        bits.read(3)
        if not self.is_reduced:
            self._read_motion_tools(bits)
        bits.read(3)
        return self

    def _read_operating_points(self, bits: Bits) -> None:
        model_bits = 0
        if bits.read(1):  # timing
            bits.read(64)
            if is_regular := bits.read(1):
                bits.read_golomb()
            if bits.read(1):
                model_bits = 2 * (bits.read(5) + 1) + 1
                time_bits = (bits.read(42) & 31) + 1
                self.time_bits = 0 if is_regular else time_bits
        has_display_delay = bits.read(1)
        for _ in range(bits.read(5) + 1):
            bits.read(12)
            bits.read(bits.read(5) > 7)  # A high level has a tier.
            if model_bits and bits.read(1):
                bits.read(model_bits)
            if has_display_delay and bits.read(1):
                bits.read(4)

    def _read_motion_tools(self, bits: Bits) -> None:
        bits.read(4)
        has_order_hints = bits.read(1)
        bits.read(2 * has_order_hints)
        self.screen_tools = _PER_FRAME if bits.read(1) else bits.read(1)
        if self.screen_tools and not bits.read(1):
            self.integer_motion = bits.read(1)
        bits.read(3 * has_order_hints)

    def has_own_size(self, frame: Bits) -> bool:
        """Whether a frame's header (5.9.2) states a size in place of the sequence's."""
        if self.is_reduced or frame.read(1):  # show_existing_frame
            return False
        kind, is_shown = frame.read(2), frame.read(1)
        if kind == _SWITCH_FRAME:
            return True
        frame.read(self.time_bits if is_shown else 1)
        frame.read(not (kind == _KEY_FRAME and is_shown))  # error_resilient_mode
        frame.read(1)
        is_screen = self.screen_tools
        if is_screen == _PER_FRAME:
            is_screen = frame.read(1)
        frame.read(is_screen and self.integer_motion == _PER_FRAME)
        frame.read(self.id_bits)
        return bool(frame.read(1))


@lru_cache(maxsize=256)
def read_av1_header(content: bytes) -> SequenceHeader:
    """Its size is the largest that a frame may have."""
    sequence = Av1Sequence.read(bits := Bits(content))
    profile = sequence.profile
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
    header = SequenceHeader(sequence.width, sequence.height, *layout)
    return replace(header, primaries=primaries, transfer=transfer)
