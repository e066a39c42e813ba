# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Write tracks into an MP4, whose edit lists say where each begins and ends."""

import heapq
import mmap
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any

import av

from vllm.multimodal.loading.waits import stop_if_cancelled
from vllm.multimodal.sources.mp4_boxes import child_boxes, find_box


@dataclass(frozen=True)
class Track:
    stream: Any
    packets: Iterable[Any]
    """In decode order. What lies before time zero is decoded, but not played."""

    seconds: float | Fraction
    """So is what lies behind this time."""


TrackMaker = Callable[[Any], Track]
"""Adds a stream to an open container."""


def _addressed(track: Track) -> Iterator[Any]:
    for packet in track.packets:
        packet.stream = track.stream
        yield packet


def write_mp4(path: Path, makers: Iterable[TrackMaker], tick: Fraction) -> None:
    """The tracks' lengths are exact to a `tick`."""
    options = {
        "movflags": "+faststart",
        "movie_timescale": str(tick.denominator),
        "use_editlist": "1",
    }
    with av.open(f"file:{path}", "w", "mp4", container_options=options) as output:
        tracks = [make(output) for make in makers]
        for packet in heapq.merge(
            *map(_addressed, tracks), key=lambda p: p.dts * float(p.time_base)
        ):
            stop_if_cancelled()
            output.mux(packet)
    with path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as data:
        _end_tracks(memoryview(data), [track.seconds / tick for track in tracks])


def _shorten(box: memoryview, places: tuple[int, int], most: float | Fraction) -> int:
    """`places` are the duration's, in a box of version 0 and 1. Returns the new one."""
    field = box[places[box[0]] :][: 4 << box[0]]
    duration = round(min(int.from_bytes(field), most))
    field[:] = duration.to_bytes(len(field))
    return duration


def _end_tracks(file: memoryview, lengths: list[float | Fraction]) -> None:
    """FFmpeg's muxer plays a track to its last packet (ISO 14496-12, 8.6.6)."""
    movie, longest = find_box(file, b"moov"), 0
    for track, length in zip(child_boxes(movie, b"trak"), lengths):
        _shorten(find_box(track, b"edts/elst"), (8, 8), length)
        longest = max(longest, _shorten(find_box(track, b"tkhd"), (20, 28), length))
    _shorten(find_box(movie, b"mvhd"), (16, 24), longest)
