# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Read which streams belong to each programme of an MPEG-TS (ISO/IEC 13818-1, 2.4).

PyAV does not tell a stream's programme, nor give the packets of a stream that begins
after the file's start.
"""

import zlib
from collections.abc import Iterator

import numpy as np
import numpy.typing as npt
import regex as re

from ..loading.waits import stop_if_cancelled
from .byte_source import HEAD_BYTES, Content

Streams = frozenset[tuple[int, int]]
"""The id and the type of each."""

_PACKET_BYTES = 188
# Blu-ray adds a time to each packet, and some receivers a checksum.
_SYNC = re.compile(rb"(?s)(G.{187}){4}G|(G.{191}){4}G|(G.{203}){4}G")
_SNIFFED_BYTES = 16 << 10
_MAX_CHUNK_BYTES = 4 << 20
# As far as FFmpeg looks for the tables.
_PROBED_BYTES = 5_000_000
_ASSOCIATION, _MAP = 0, 2
_REVERSED_BITS = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))
_TABLES_TOGETHER_BYTES = 32 * _PACKET_BYTES


def is_transport_stream(data: Content) -> bool:
    return _SYNC.search(data[:_SNIFFED_BYTES]) is not None


def _table_starts(chunk: bytes, first: int, step: int) -> tuple[list[list[int]], int]:
    """Where tables begin, each after its packet's place, and where packets end."""
    count = (len(chunk) - first - _PACKET_BYTES) // step + 1
    rows = np.ndarray((count, _PACKET_BYTES), np.uint8, chunk, first, (step, 1))
    rows = rows[: np.argmin(np.append(rows[:, 0] == ord("G"), False))]
    numbers = np.flatnonzero(rows[:, 1] & 0xC0 == 0x40)

    def read(at: npt.NDArray[np.int64] | int) -> npt.NDArray[np.int64]:
        return rows[numbers, np.minimum(at, _PACKET_BYTES - 1)].astype(np.int64)

    payload = 4 + (read(3) >> 5 & 1) * (1 + read(4))
    table = payload + 1 + read(payload)
    is_table = np.isin(read(table), (_ASSOCIATION, _MAP)) & (read(table + 1) >> 4 == 11)
    places = first + step * numbers
    starts = np.column_stack([places, places + table])[is_table]
    return starts.tolist(), first + step * len(rows)


def _tables(data: Content, stop: int) -> Iterator[tuple[int, bytes]]:
    """The place of each table that is in force, and as much of it as one packet holds.

    After damage, it goes on where packets follow each other again.
    """
    at, size = 0, HEAD_BYTES // 4
    while at < stop:
        stop_if_cancelled()
        chunk, done = data[at : at + size], 0
        while found := _SYNC.search(chunk, max(done - _PACKET_BYTES + 1, 0)):
            starts, done = _table_starts(chunk, found.start(), len(found[0]) // 4)
            for packet, start in starts:
                length = 3 + int.from_bytes(chunk[start + 1 : start + 3]) % 0x1000
                table = chunk[start : min(start + length, packet + _PACKET_BYTES)]
                # Its checksum is zlib's, with the bits in the other order.
                is_sound = zlib.crc32(table.translate(_REVERSED_BITS)) == 0xFFFFFFFF
                if len(table) >= 12 and table[5] & 1:
                    if is_sound:
                        yield at + packet, table[:-4]
                    elif len(table) < length:
                        yield at + packet, table
        if len(chunk) < size:
            return
        at += max(done, size - _SNIFFED_BYTES)
        size = min(2 * size, _MAX_CHUNK_BYTES)


def _numbers(association: bytes) -> set[int]:
    entries = range(8, len(association) - 3, 4)
    return {int.from_bytes(association[at : at + 2]) for at in entries} - {0}


def _streams(map_: bytes) -> Streams:
    at, streams = 12 + int.from_bytes(map_[10:12]) % 0x1000, set()
    while at + 5 <= len(map_):
        streams.add((int.from_bytes(map_[at + 1 : at + 3]) % 0x2000, map_[at]))
        at += 5 + int.from_bytes(map_[at + 3 : at + 5]) % 0x1000
    return frozenset(streams)


def programmes_of(data: Content) -> dict[int, int]:
    """The programme of each stream, by the stream's id, as the file begins."""
    found, seen, listed = dict[int, int](), set[int](), None
    for _, table in _tables(data, min(len(data), _PROBED_BYTES)):
        if table[0] == _ASSOCIATION:
            listed = listed or _numbers(table)
        elif (number := int.from_bytes(table[3:5])) not in seen:
            seen.add(number)
            found = {id_: number for id_, _ in _streams(table)} | found
        if listed and listed <= seen:
            break
    return found


def changes_of(data: Content) -> Iterator[tuple[int, set[int]]]:
    """Each place at which programmes end or move to other streams, and which do.

    A programme that only gains or loses a stream goes on, unless it had but one.
    """
    known: dict[int, Streams] = {}
    listed, association_at = set[int](), 0
    for at, table in _tables(data, len(data)):
        if table[0] == _ASSOCIATION:
            association_at = at
            if ended := listed - (listed := _numbers(table)):
                known = {n: streams for n, streams in known.items() if n not in ended}
                yield at, ended
        else:
            number, streams = int.from_bytes(table[3:5]), _streams(table)
            before = known.setdefault(number, streams)
            if streams - before and (before - streams or len(before) == 1):
                known[number] = streams
                is_together = at - association_at < _TABLES_TOGETHER_BYTES
                yield association_at if is_together else at, {number}
            else:
                known[number] |= streams
