# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Picture types of MPEG-1 and MPEG-2 (6.2.3) and of MPEG-4 part 2 (6.2.5).

Keyframes are still taken on the container's word.
"""

import regex as re

from .base import BIDIRECTIONAL, DECODABLE_LEADING, Bitstream

_HEADER_BYTES = 512


class MpegBitstream(Bitstream):
    tells_reordering = True
    _picture = re.compile(rb"(?s)\0\0\x01\0.(.)")
    _type_mask, _b_type = 0b111000, 0b011000

    def scan(self, number: int, packet: memoryview, is_keyframe: bool) -> int:
        if not is_keyframe:
            found = self._picture.search(packet[:_HEADER_BYTES])
            is_b = bool(found and found[1][0] & self._type_mask == self._b_type)
            self.may_reorder |= is_b or (self.tells_reordering and not found)
            return BIDIRECTIONAL * is_b
        return super().scan(number, packet, is_keyframe)


class Mpeg2Bitstream(MpegBitstream):
    """MPEG-1 too. FFmpeg drops the pictures that lack a reference at a stream's start.

    Those are all before the first keyframe, and the B-pictures right after it unless
    its group is closed (6.3.8).
    """

    tells_first_pictures = True
    _group = re.compile(rb"(?s)\0\0\x01\xb8...(.)")
    _CLOSED_GROUP = 0b1000000
    _sequence = re.compile(rb"\0\0\x01\xb3")

    def __init__(self, extradata: bytes) -> None:
        super().__init__(extradata)
        self._first_keyframe: int | None = None
        self._leading = 0

    def scan(self, number: int, packet: memoryview, is_keyframe: bool) -> int:
        flags = super().scan(number, packet, is_keyframe)
        if self._first_keyframe is None:
            if is_keyframe:
                self._first_keyframe = number
            elif self._sequence.search(packet[:_HEADER_BYTES]):
                self.tells_first_pictures = False  # FFmpeg would begin here.
        if flags & BIDIRECTIONAL:
            return flags | self._leading
        group = self._group.search(packet) if number == self._first_keyframe else None
        is_closed = bool(group and group[1][0] & self._CLOSED_GROUP)
        self._leading = DECODABLE_LEADING * is_closed
        return flags


class Mpeg4Bitstream(MpegBitstream):
    tells_reordering = False  # A B-picture can be packed behind another.
    _picture = re.compile(rb"(?s)\0\0\x01\xb6(.)")
    _type_mask, _b_type = 0b11000000, 0b10000000
