# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The files that hold windows while they wait for the model."""

import fcntl
import io
import os
import shutil
import tempfile
import time
from bisect import bisect_left
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from itertools import count
from pathlib import Path

import av

from vllm.entrypoints.launchers.utils.tethered import TetheredProcess
from vllm.multimodal.sources.demuxing import demux, open_container
from vllm.multimodal.video_decoders.bitstreams.base import ENTRY

from ..job import CaptionError
from .cutter import Window, is_decodable
from .frames import NAL_CODECS, Frame
from .pump import TICKS, Track

_PREFIX = "vllm-caption-live-"
_TICK = Fraction(1, TICKS)
_UNLOCKED_SECONDS = 60
_UPRIGHT = (1, 0, 0, 1)


@dataclass(frozen=True)
class ShortFile:
    """A file with a window in it."""

    path: Path
    start: float
    end: float
    """The window's frames, as a time range of the file."""
    origin: float
    """The time on the stream's clock at which the file's own starts."""


def _remove_abandoned() -> None:
    """What a power cut, or the end of a whole container, has left of earlier runs."""
    for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with suppress(OSError), (folder / "lock").open("rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
            if time.time() - folder.stat().st_mtime > _UNLOCKED_SECONDS:
                shutil.rmtree(folder)


class ShortFiles:
    """A temporary folder of them, which is removed even if this process is killed."""

    def __init__(self) -> None:
        _remove_abandoned()
        try:
            self.folder = Path(tempfile.mkdtemp(prefix=_PREFIX))
            self._lock = (self.folder / "lock").open("wb")
            fcntl.flock(self._lock, fcntl.LOCK_EX)
        except OSError as error:
            raise CaptionError(f"Cannot make a temporary folder: {error}") from None
        self._sweeper = TetheredProcess(
            ["sleep", str(2**31 - 1)], folder=self.folder, grace=1
        )
        self._numbers = count()

    def close(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
        self._sweeper.stop(at_once=True)
        self._lock.close()

    def write(self, track: Track, window: Window, start: int) -> ShortFile:
        """Copy the packets of the window's frames from `start` on.

        Raises `OSError`.
        """
        first = window.times[bisect_left(window.times, start)]
        frames = _needed(window, first)
        origin = min(
            (frame for frame in frames if is_decodable(frame, frames[0])),
            key=lambda frame: frame.time,
        )
        suffix = ".mp4" if track.codec in NAL_CODECS else ".mkv"
        path = self.folder / f"{next(self._numbers)}{suffix}"
        try:
            _mux(path, track, frames, origin.time)
            if track.matrix and track.matrix != _UPRIGHT:
                _turn(path, track.matrix)
        except (av.FFmpegError, OSError, ValueError) as error:
            path.unlink(missing_ok=True)
            raise OSError(getattr(error, "strerror", None) or str(error)) from None
        zero = window.time_of(origin)
        end = (window.following - zero) / 1000
        return ShortFile(path, (first - zero) / 1000, end, zero / 1000)


def _needed(window: Window, first: int) -> list[Frame]:
    """From the keyframe before the time `first`, to the window's last packet."""
    times = list(map(window.time_of, window.frames))
    entries = (n for n, frame in enumerate(window.frames) if frame.flags & ENTRY)
    begin = max((n for n in entries if times[n] <= first), default=0)
    last = max(n for n, time in enumerate(times) if time < window.following)
    return window.frames[begin : last + 1]


def _mux(path: Path, track: Track, frames: list[Frame], origin: int) -> None:
    # RTSP carries no decoding times, so any that fit the order are made up.
    in_order = sorted(frame.time for frame in frames)
    for number in range(1, len(frames)):
        in_order[number] = max(in_order[number], in_order[number - 1] + 1)
    lead = max(own - frame.time for own, frame in zip(in_order, frames))
    steps = [later - earlier for earlier, later in zip(in_order, in_order[1:])]
    usual = sorted(steps)[len(steps) // 2] if steps else round(TICKS / track.rate)
    size = frames[0].header or track
    with av.open(os.fspath(path), "w") as container:
        stream = container.add_mux_stream(
            track.codec, width=size.width, height=size.height, time_base=_TICK
        )
        for frame, decoded in zip(frames, in_order):
            packet = av.Packet(frame.data)
            packet.stream, packet.time_base, packet.duration = stream, _TICK, usual
            packet.pts, packet.dts = frame.time - origin, decoded - lead - origin
            packet.is_keyframe = bool(frame.flags & ENTRY)
            container.mux_one(packet)


def _turn(path: Path, matrix: tuple[float, ...]) -> None:
    """PyAV gives a display matrix only to a stream that it copies from another."""
    a, b, c, d = (round(value * 65536) for value in matrix)
    with (
        open_container(io.BytesIO(path.read_bytes()), probe=True) as source,
        av.open(os.fspath(path), "w") as container,
    ):
        stream = container.add_stream_from_template(source.streams[0], opaque=True)
        stream.set_display_matrix([a, b, 0, c, d, 0, 0, 0, 1 << 30])
        for packet in demux(source.streams[0]):
            packet.stream = stream
            container.mux_one(packet)
