# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Packet headers of H.264 and HEVC (ITU-T H.264 and H.265, 7.3.1 and Annex B)."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import regex as re

from .base import (
    BIDIRECTIONAL,
    CLOSED_ENTRY,
    DECODABLE_LEADING,
    DISPOSABLE,
    NO_PICTURE,
    OPEN_ENTRY,
    SECOND_FIELD,
    SKIPPED_AFTER_ENTRY,
    Bits,
    Bitstream,
    BitstreamError,
    Ints,
)
from .headers_nal import h264_field_flag_offset, unescaped

_START_CODE = b"\x00\x00\x00\x01"
_find_start_code = re.compile(b"\x00\x00\x01").search
_MAX_GROUPED_UNITS = 10
_ALTERNATIVE_TRANSFER = 147
_DOLBY_VISION_UNIT = 62
# Far above what real streams have. These bound the memory that crafted ones take.
_MAX_UNITS_PER_PACKET = 4096
_MAX_HEADERS = 1_000_000
_MAX_DISTINCT_HEADERS = 4096
_MAX_HEADER_BYTES = 4096


def _split_annex_b(data: memoryview) -> Iterator[memoryview]:
    found = _find_start_code(data)
    for _ in range(_MAX_UNITS_PER_PACKET):
        if found is None:
            return
        start = found.end()
        found = _find_start_code(data, start)
        yield data[start : found.start() if found else None]
    raise BitstreamError("a packet has too many units")


def _read_headers(record: bytes, at: int, count: int, units: list[bytes]) -> int:
    """Append `count` units of a configuration record, and return their end."""
    for _ in range(count):
        start = at + 2
        at = start + int.from_bytes(record[at:start])
        if at > len(record):
            raise BitstreamError("the codec configuration ends early")
        units.append(record[start:at])
    return at


class _NalBitstream(Bitstream, ABC):
    """Decoders get Annex B with in-band headers, whatever the container holds."""

    is_parsed = True

    def __init__(self, extradata: bytes) -> None:
        super().__init__(b"")
        self._length_bytes = 0
        self._headers: list[tuple[int, bytes]] = []
        self._distinct_headers: dict[bytes, bytes] = {}
        if extradata.startswith((b"\x00\x00\x01", _START_CODE)) or not extradata:
            units = [bytes(unit) for unit in _split_annex_b(memoryview(extradata))]
        else:
            try:
                self._length_bytes, units = self._parse_record(extradata)
            except IndexError:
                raise BitstreamError("the codec configuration ends early") from None
        for unit in units:
            if len(unit) > 2:
                self._note_header(-1, memoryview(unit))

    @abstractmethod
    def _parse_record(self, record: bytes) -> tuple[int, list[bytes]]:
        """The size of a unit's length field, and the record's units."""

    @abstractmethod
    def _is_header(self, first_bytes: np.ndarray) -> np.ndarray:
        """Which units are parameter sets, by their first byte."""

    @abstractmethod
    def _is_sequence_header(self, unit: bytes) -> bool: ...

    @abstractmethod
    def _kind(self, unit: bytes) -> int:
        """Its type. A parameter set depends only on those of lower types."""

    def _read_messages(self, body: memoryview) -> dict[int, bytes]:
        messages = dict(_messages(bytes(body[:_MAX_HEADER_BYTES])))
        if transfer := messages.get(_ALTERNATIVE_TRANSFER):
            self.preferred_transfer = transfer[0]
        return messages

    def _note_header(self, number: int, unit: memoryview) -> None:
        if (
            len(unit) > _MAX_HEADER_BYTES
            or len(self._headers) > _MAX_HEADERS
            or len(self._distinct_headers) > _MAX_DISTINCT_HEADERS
        ):
            raise BitstreamError("the stream has too many headers")
        header = bytes(unit).rstrip(b"\x00")
        header = self._distinct_headers.setdefault(header, header)
        self._headers.append((number, header))
        if len(header) > 2 and self._is_sequence_header(header):
            self.formats.add(header)

    def _units(self, packet: memoryview) -> list[memoryview]:
        """Split a packet. It is done at once, so no broken one's header is noted."""
        size = self._length_bytes
        if not size:
            return list(_split_annex_b(packet))
        units: list[memoryview] = []
        at, end = 0, len(packet)
        for _ in range(_MAX_UNITS_PER_PACKET):
            start = at + size
            if start >= end:
                return units
            at = start + int.from_bytes(packet[at:start])
            if at > end:
                raise BitstreamError("a unit is longer than its packet")
            units.append(packet[start:at])
        raise BitstreamError("a packet has too many units")

    def stand_ins(self, file: bytes, starts: Ints, sizes: Ints) -> Ints:
        numbers = np.arange(len(starts))
        if self._length_bytes != 4:
            return numbers
        # Walk all packets at once, and note the first two bytes of each unit.
        octets, at, ends = np.frombuffer(file, np.uint8), starts, starts + sizes
        heads = np.zeros((len(starts), _MAX_GROUPED_UNITS, 3), np.uint8)
        is_plain = np.ones(len(starts), bool)
        for unit in range(_MAX_GROUPED_UNITS):
            if not (is_open := at < ends).any():
                break
            first = octets.take(at[:, None] + np.arange(6), mode="clip")
            length = first[:, :4].copy().view(">u4")[:, 0].astype(np.int64)
            is_plain &= ~is_open | (length > 2) & ~self._is_header(first[:, 4])
            heads[is_open, unit, :2], heads[:, unit, 2] = first[is_open, 4:], is_open
            at = np.where(is_open, at + 4 + length, at)
        plain = np.flatnonzero(is_plain & (at == ends))
        keys = heads[plain].reshape(-1, 3 * _MAX_GROUPED_UNITS)
        _, firsts, groups = np.unique(
            keys.view(f"S{keys.shape[1]}")[:, 0], return_index=True, return_inverse=True
        )
        numbers[plain] = plain[firsts[groups]]
        return numbers

    def has_hole(self, packet: memoryview) -> bool:
        # Three zeros in a row can only pad a unit's end. Look at a few bytes first.
        return super().has_hole(packet) or (
            bytes(4) in bytes(packet[::64])
            and any(bytes(256) in bytes(u).rstrip(b"\0") for u in self._units(packet))
        )

    def headers_before(self, number: int) -> bytes:
        # A header replaces an earlier one with its id, so order by last appearance.
        latest: dict[bytes, None] = {}
        for position, header in self._headers:
            if position >= number:
                break
            latest.pop(header, None)
            latest[header] = None
        headers = sorted(filter(None, latest), key=self._kind)
        return b"".join(_START_CODE + header for header in headers)

    def payload(self, packet: memoryview) -> bytes:
        if not self._length_bytes:
            return bytes(packet)
        return _START_CODE.join([b"", *filter(None, self._units(packet))])


def _messages(sei: bytes) -> Iterator[tuple[int, bytes]]:
    """The type and content of the first messages of an SEI unit's body."""
    body = unescaped(sei)
    at = 0

    def read_number() -> int:
        nonlocal at
        start = at
        while body[at : at + 1] == b"\xff":
            at += 1
        at += 1
        return sum(body[start:at])

    for _ in range(16):
        kind, size = read_number(), read_number()
        if content := body[at : at + size]:
            yield kind, content
        at += size


class H264Bitstream(_NalBitstream):
    first_timing = b""
    """The first keyframe's timing message, which may say that it is interlaced."""
    _field_flag_offset: int | None = None
    _first_field: tuple[int, int] | None = None
    """The frame number and parity of the last packet, if it was half a picture."""

    def _parse_record(self, record: bytes) -> tuple[int, list[bytes]]:
        units: list[bytes] = []
        at = _read_headers(record, 6, record[5] & 31, units)
        _read_headers(record, at + 1, record[at], units)
        return (record[4] & 3) + 1, units

    def _is_header(self, first_bytes: np.ndarray) -> np.ndarray:
        return (first_bytes & 31 == 7) | (first_bytes & 31 == 8)

    def _is_sequence_header(self, unit: bytes) -> bool:
        return unit[0] & 31 == 7

    def _kind(self, unit: bytes) -> int:
        return unit[0] & 31

    def _note_header(self, number: int, unit: memoryview) -> None:
        super()._note_header(number, unit)
        if unit[0] & 31 == 7:
            self._field_flag_offset = h264_field_flag_offset(bytes(unit))
            self.may_have_fields |= self._field_flag_offset is not None

    def _field_of(self, slice_: memoryview) -> tuple[int, int] | None:
        """The frame number and parity, unless the slice belongs to a whole frame."""
        if self._field_flag_offset is None:
            return None
        bits = Bits(unescaped(bytes(slice_[1:16])))
        for _ in range(3):
            bits.read_golomb()
        frame_number = bits.read(self._field_flag_offset)
        return (frame_number, bits.read(1)) if bits.read(1) else None

    def _pairs(self, fields: set[tuple[int, int] | None], is_entry: bool) -> bool:
        """Whether a packet with these fields completes the previous one."""
        field = fields.pop() if len(fields) == 1 else None
        first, self._first_field = self._first_field, field
        if field and first == (field[0], 1 - field[1]) and not is_entry:
            self._first_field = None
            return True
        return False

    def scan(self, number: int, packet: memoryview, is_keyframe: bool) -> int:
        flags, keep, recovers, is_b_slice = NO_PICTURE, False, False, False
        fields = set()
        for unit in self._units(packet):
            if len(unit) < 2:
                keep = True
                continue
            kind = unit[0] & 31
            if kind in (1, 2, 5):
                fields.add(self._field_of(unit))
            if kind == 5:
                flags = CLOSED_ENTRY
            elif kind in (1, 2):
                keep = keep or unit[0] >= 0x20  # nal_ref_idc
                if flags == NO_PICTURE:
                    # The first slice's header: macroblock 0, then type 1 or 6.
                    is_b_slice = unit[1] >> 4 == 0b1010 or unit[1] >> 2 == 0b100111
                    self.may_reorder |= is_b_slice
                    flags = OPEN_ENTRY if recovers and self._is_intra(unit) else 0
            elif kind in (7, 8):
                self._note_header(number, unit)
                keep = True
            elif kind == 6 and is_keyframe:
                messages = self._read_messages(unit[1:])
                # A recovery point whose recovery_frame_cnt is 0 (D.1.8).
                recovers = recovers or messages.get(6, b"") >= b"\x80"
                self.first_timing = self.first_timing or messages.get(1, b"")
                if number == 0 and b"x264 - core" in messages.get(5, b""):
                    # FFmpeg works around old x264 releases if it sees their name.
                    self._note_header(number, unit)
        if self._pairs(fields, is_entry=bool(flags)):
            return SECOND_FIELD | (0 if keep else DISPOSABLE)
        return (flags if flags or keep else DISPOSABLE) | BIDIRECTIONAL * is_b_slice

    @staticmethod
    def _is_intra(unit: memoryview) -> bool:
        bits = Bits(unit[1:9])
        bits.read_golomb()  # first_mb_in_slice
        return bits.read_golomb() % 5 == 2


def _is_profile_5(metadata: bytes) -> bool:
    """By the header of Dolby Vision's metadata (RPU), as FFmpeg tells it."""
    bits = Bits(metadata)
    with suppress(BitstreamError):
        prefix, kind, _, profile, _, has_sequence, _, is_float = map(
            bits.read, (8, 6, 11, 4, 4, 1, 1, 2)
        )
        if (prefix, kind, profile, has_sequence) == (25, 2, 0, 1):
            if not is_float:
                bits.read_golomb()
            return bool(bits.read(3) & 1)  # Whether the pictures have full range.
    return False


class HevcBitstream(_NalBitstream):
    def __init__(self, extradata: bytes) -> None:
        self._top_temporal_id = 0
        super().__init__(extradata)

    def _parse_record(self, record: bytes) -> tuple[int, list[bytes]]:
        units: list[bytes] = []
        at = 23
        for _ in range(record[22]):
            count = record[at + 1] << 8 | record[at + 2]
            at = _read_headers(record, at + 3, count, units)
        return (record[21] & 3) + 1, units

    def _is_header(self, first_bytes: np.ndarray) -> np.ndarray:
        return (first_bytes >> 1 >= 32) & (first_bytes >> 1 <= 34)

    def _is_sequence_header(self, unit: bytes) -> bool:
        return unit[0] == 33 << 1 and unit[1] < 8

    def _kind(self, unit: bytes) -> int:
        return unit[0] >> 1

    def _note_header(self, number: int, unit: memoryview) -> None:
        super()._note_header(number, unit)
        if self._is_sequence_header(bytes(unit[:2])):
            self._top_temporal_id = max(self._top_temporal_id, unit[2] >> 1 & 7)

    def scan(self, number: int, packet: memoryview, is_keyframe: bool) -> int:
        flags, keep = NO_PICTURE, False
        for unit in self._units(packet):
            if len(unit) < 3 or unit[0] & 1 or unit[1] >= 8:
                keep = True  # An end of sequence, or a layer above the base.
                continue
            kind = unit[0] >> 1 & 63
            if 32 <= kind <= 34:
                self._note_header(number, unit)
                keep = True
            elif kind == 39 and is_keyframe:
                self._read_messages(unit[2:])
            elif kind == _DOLBY_VISION_UNIT and is_keyframe:
                self.needs_dolby_vision |= _is_profile_5(unescaped(bytes(unit[2:24])))
            elif kind < 32 and flags == NO_PICTURE:
                flags = _HEVC_PICTURE_FLAGS.get(kind, 0)
                # Even types up to 14 may still be referred to by higher sub-layers.
                is_top = (unit[1] & 7) - 1 >= self._top_temporal_id
                keep = keep or kind > 14 or kind & 1 == 1 or not is_top
        return flags if keep or flags == NO_PICTURE else flags | DISPOSABLE


_HEVC_PICTURE_FLAGS = {
    **dict.fromkeys((6, 7), DECODABLE_LEADING),
    **dict.fromkeys((8, 9), SKIPPED_AFTER_ENTRY),
    **dict.fromkeys((16, 21), OPEN_ENTRY),
    **dict.fromkeys((17, 18, 19, 20), CLOSED_ENTRY),
}
