# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Picture types of MPEG-1 and MPEG-2 (6.2.3) and of MPEG-4 part 2 (6.2.5).

Keyframes are still taken on the container's word.
"""

import regex as re

from .bitstream import BIDIRECTIONAL, Bitstream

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


class Mpeg4Bitstream(MpegBitstream):
    tells_reordering = False  # A B-picture can be packed behind another.
    _picture = re.compile(rb"(?s)\0\0\x01\xb6(.)")
    _type_mask, _b_type = 0b11000000, 0b10000000
