# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Packet headers of VP8 (RFC 6386, 9.1), VP9 (6.2, Annex B) and AV1 (5.3, 5.9)."""

from collections.abc import Iterator
from itertools import islice

from .base import CLOSED_ENTRY, NO_PICTURE, Bits, Bitstream, BitstreamError
from .headers_vpx import Av1Sequence


class Vp8Bitstream(Bitstream):
    is_parsed = True

    def scan(self, number: int, packet: memoryview, is_keyframe: bool) -> int:
        return (0 if packet[0] & 1 else CLOSED_ENTRY) | (
            0 if packet[0] & 16 else NO_PICTURE
        )


def _vp9_frames(packet: memoryview) -> Iterator[memoryview]:
    """The frames of a packet. A superframe lists their sizes at its end."""
    marker = packet[-1]
    width = (marker >> 3 & 3) + 1
    table = len(packet) - 1 - width * ((marker & 7) + 1)
    if marker >> 5 != 6 or table < 1 or packet[table - 1] != marker:
        yield packet
        return
    at = 0
    for entry in range(table, len(packet) - 1, width):
        size = int.from_bytes(packet[entry : entry + width], "little")
        yield packet[at : at + size]
        at += size


class Vp9Bitstream(Bitstream):
    is_parsed = True
    _layout = b""

    def scan(self, number: int, packet: memoryview, is_keyframe: bool) -> int:
        frames = [self._scan_frame(Bits(frame[:16])) for frame in _vp9_frames(packet)]
        shown = sum(not flags & NO_PICTURE for flags in frames)
        if shown > 1:
            raise BitstreamError("a packet shows several frames")
        return frames[0] & CLOSED_ENTRY | (0 if shown else NO_PICTURE)

    def _scan_frame(self, bits: Bits) -> int:
        if bits.read(2) != 2:
            raise BitstreamError("a frame has no marker")
        profile = bits.read(1) | bits.read(1) << 1
        bits.read(profile == 3)
        if bits.read(1):  # show_existing_frame
            return 0
        is_key, is_shown, is_resilient = not bits.read(1), bits.read(1), bits.read(1)
        flags = 0 if is_shown else NO_PICTURE
        is_intra_only = not is_key and not is_shown and bits.read(1)
        bits.read(0 if is_key or is_resilient else 2)  # reset_frame_context
        if is_key or is_intra_only:
            bits.read(24)  # sync code
        if is_key or (is_intra_only and profile):
            depth = bits.read(profile >= 2)
            space = bits.read(3)  # 7 is RGB, which states no range or subsampling.
            layout = bits.read(profile & 1 if space == 7 else 1 + 3 * (profile & 1))
            self._layout = bytes([profile, depth, space, layout])
        bits.read(0 if is_key else 8)  # refresh_frame_flags
        if not (is_key or is_intra_only):
            bits.read(3 * 4)
            if any(bits.read(1) for _ in range(3)):
                return flags  # It has the size of a reference.
        self.formats.add(self._layout + bits.read(32).to_bytes(4))
        return flags | (CLOSED_ENTRY if is_key else 0)


def _av1_units(packet: memoryview) -> Iterator[tuple[int, memoryview]]:
    """The type and content of the units of a temporal unit."""
    at = 0
    while at < len(packet):
        header = packet[at]
        at += 2 if header & 4 else 1
        size = len(packet) - at
        if header & 2:
            size = 0
            for shift, byte in zip(range(0, 56, 7), packet[at:]):
                at += 1
                size |= (byte & 127) << shift
                if byte < 128:
                    break
        yield header >> 3 & 15, packet[at : at + size]
        at += size


class Av1Bitstream(Bitstream):
    """Each packet is a temporal unit, which shows exactly one frame."""

    is_parsed = True

    def scan(self, number: int, packet: memoryview, is_keyframe: bool) -> int:
        if not is_keyframe:
            return 0
        sequence = None
        for kind, content in islice(_av1_units(packet), 64):
            if kind == 1 and content:
                sequence = bytes(content[:256])
                self.formats.add(sequence)
            elif kind in (3, 6) and content:
                if sequence is None:
                    return 0
                is_still = sequence[0] & 8  # reduced_still_picture_header
                # Not show_existing_frame, of type KEY_FRAME, and show_frame.
                return CLOSED_ENTRY if is_still or content[0] >> 4 == 1 else 0
        return 0

    def may_change_size(self, payload: bytes) -> bool:
        try:
            sequences = [Av1Sequence.read(Bits(header)) for header in self.formats]
            return any(
                sequence.has_own_size(Bits(content[:16]))
                for kind, content in _av1_units(memoryview(payload))
                if kind in (3, 6)
                for sequence in sequences
            )
        except BitstreamError:
            return True
