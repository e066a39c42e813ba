# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""What a packet's headers say about its part in decoding."""

from typing import Final

import numpy as np
import numpy.typing as npt

Ints = npt.NDArray[np.int64]

# Packet flags. With none set a packet is one picture that others may depend on.
CLOSED_ENTRY: Final = 1
"""Decoding can start here, and every later packet decodes."""
OPEN_ENTRY: Final = 2
"""Decoding can start here, but pictures shown before this one are lost."""
ENTRY: Final = CLOSED_ENTRY | OPEN_ENTRY
DISPOSABLE: Final = 4
"""No other picture depends on this one."""
NO_PICTURE: Final = 8
"""Decoding this packet outputs nothing."""
SKIPPED_AFTER_ENTRY: Final = 16
"""Left out when decoding starts at the entry before it (HEVC's RASL)."""
DECODABLE_LEADING: Final = 32
"""Shown before its entry, yet needs nothing earlier, as HEVC's RADL."""
BIDIRECTIONAL: Final = 64
"""A B-picture, which is usually shown before one that is decoded earlier."""
SECOND_FIELD: Final = 128
"""The other half of the previous packet's picture. The index joins the two."""


class BitstreamError(ValueError):
    """A packet does not follow its codec's syntax."""


class Bits:
    """Reads fields from the first bytes of a header."""

    def __init__(self, data: bytes | memoryview) -> None:
        self._value = int.from_bytes(data)
        self._left = len(data) * 8

    def read(self, count: int) -> int:
        if count > self._left:
            raise BitstreamError("a header ends early")
        self._left -= count
        return self._value >> self._left & ((1 << count) - 1)

    def read_golomb(self) -> int:
        rest = self._value & ((1 << self._left) - 1)
        zeros = self._left - rest.bit_length()
        return self.read(2 * zeros + 1) - 1


class Bitstream:
    """Scans a stream's packets in order. This class trusts the container's flags."""

    is_parsed = False
    """Whether the flags come from the packets' own headers."""

    tells_reordering = False
    """Whether `may_reorder` overrules a decoder that always delays its pictures."""

    tells_first_pictures = False
    """Whether the flags tell which pictures around the first keyframe can be decoded,
    although the keyframes are the container's word."""

    preferred_transfer: int | None = None
    """What a message says in place of the header's transfer, as HLG broadcasts do."""

    needs_dolby_vision = False
    """Whether its keyframes carry the metadata of Dolby Vision's profile 5."""

    def __init__(self, extradata: bytes) -> None:
        self.extradata = extradata
        """What a decoder needs beside the output of `payload`."""
        self.formats: set[bytes] = set()
        """Each distinct statement of size and layout. Two mean a change mid-clip."""
        self.may_reorder = False
        self.may_have_fields = False
        """Whether a packet may hold only half of a picture."""

    def scan(self, number: int, packet: memoryview, is_keyframe: bool) -> int:
        """Return the flags of the stream's next packet."""
        return OPEN_ENTRY if is_keyframe else 0

    def stand_ins(self, file: bytes, starts: Ints, sizes: Ints) -> Ints:
        """For each packet in `file`, the first one whose headers say the same.

        Unless it is a keyframe, a packet that has a stand-in needs no scan.
        """
        return np.arange(len(starts))

    def has_hole(self, packet: memoryview) -> bool:
        """Whether it holds zeros that its codec never writes, as a lost sector does."""
        return self.is_parsed and not any(packet[:16])

    def may_change_size(self, payload: bytes) -> bool:
        """Whether its pictures may have a size that `formats` does not tell."""
        return False

    def headers_before(self, number: int) -> bytes:
        """What must precede packet `number` if decoding starts there."""
        return b""

    def payload(self, packet: memoryview) -> bytes:
        """The packet as decoders take it."""
        return bytes(packet)
