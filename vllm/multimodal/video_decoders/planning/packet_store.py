# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Hand decoders the planned packets, without holding all of a large file's."""

import os
import tempfile
import weakref
from collections.abc import Iterator
from typing import Any

from vllm.multimodal.loading.waits import stop_if_cancelled
from vllm.multimodal.sources.byte_source import HEAD_BYTES, ByteSource
from vllm.multimodal.sources.demuxing import demux

from .index import VideoIndex
from .parts import Part


def _sought(
    index: VideoIndex, part: Part, numbers: list[int]
) -> Iterator[tuple[int, Any]]:
    """MPEG-TS can be entered anywhere. They end at a packet that the scan did not see.

    `numbers` must be in order.
    """
    if (places := index.places) is None or index.format.container != "mpegts":
        return
    with index.open_part(part) as stream:
        number, packets = part.rows.start, demux(stream)
        for wanted in numbers:
            if (at := int(places[wanted, 0])) - places[number, 0] > HEAD_BYTES:
                stream.container.seek(at, unsupported_byte_offset=True)
                number, packets = wanted, demux(stream)
            for place in places[number : wanted + 1].tolist():
                packet = next(packets, None)
                if packet is None or [packet.pos or 0, packet.size] != place:
                    return
            yield wanted, packet
            number = wanted + 1


def _demuxed(index: VideoIndex, numbers: list[int]) -> Iterator[tuple[int, Any]]:
    left = set(numbers)
    for part in index.parts:
        if wanted := sorted(n for n in left if n in part.rows):
            for number, packet in _sought(index, part, wanted):
                left.remove(number)
                yield number, packet
    if left:
        yield from index.demux_packets(left)


class _Spool(ByteSource):
    """Packets that lie scattered in their file, as in MPEG-TS, copied to disk."""

    def __init__(self, index: VideoIndex, numbers: list[int]) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self.size = 0
        self.extents: dict[int, list[int]] = {}
        for number, packet in _demuxed(index, numbers):
            stop_if_cancelled()
            self.extents.setdefault(number, [self.size, 0])[1] += packet.size
            self.size += self._file.write(packet)
        self._file.flush()

    def _read(self, start: int, stop: int) -> bytes:
        return os.pread(self._file.fileno(), stop - start, start)


class PacketStore:
    def __init__(self, index: VideoIndex, numbers: list[int]) -> None:
        self._source: ByteSource | None = None
        if not isinstance(index.data, ByteSource):
            self._packets = index.read_packets(numbers)
        elif index.extents is None:
            self._source = spool = _Spool(index, numbers)
            self._extents = spool.extents
        else:
            self._source = index.data
            self._extents = dict(zip(numbers, index.extents[numbers].tolist()))
            index.data.prefetch((at, at + n) for at, n in self._extents.values())

    def read(self, numbers: list[int]) -> Iterator[memoryview]:
        """Any thread may call it."""
        if self._source is None:
            return (self._packets[number] for number in numbers)
        return self._source.read_each([self._extents[number] for number in numbers])
