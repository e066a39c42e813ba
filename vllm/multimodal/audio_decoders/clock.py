# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Keep sound on the file's clock, with silence for a late start and for gaps.

Samples are never dropped, whatever their timestamps say. The silence is made in
blocks, like decoded sound, so the limits stop a timestamp that lies far ahead.
"""

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
import numpy.typing as npt

from ..sources.byte_source import Content
from ..sources.resync import resynced_packets
from .probe import as_file, av, opened
from .waveform import Block, Samples

StampedBlock = tuple[Samples, int, float]
"""A block, and the time of its first sample in seconds. NaN if that is unknown."""

BLOCK_DRIFT_SECONDS = 0.05
"""A backend begins a new block at a frame that lies this far from its place."""

# Timestamps are rounded, and jitter. FFmpeg's resampler lets as much pass.
_TOLERANCE_SECONDS = 0.1
# A longer step back is a clock that started again.
_RESTART_SECONDS = 1.0
# Other formats store no times, and FFmpeg's estimates fail at a change of rate.
_STAMPED = ("asf", "avi", "flv", "matroska", "mov", "mxf", "nut", "rm", "wtv")
# These store times too. They can be spliced, and a long step may be no gap.
_SPLICEABLE = ("mpeg", "mpegts", "ogg")
_SPLICE_SECONDS = 10.0
# It holds even where the caller sets no limit.
_MAX_SILENT_SAMPLES = 1 << 28
# The decoders of other codecs, such as MPEG-4 part 2, make pictures of any packets.
_WAIT_FOR_KEYFRAME = ("av1", "h264", "hevc", "mpeg1video", "mpeg2video", "vp8", "vp9")
# A stream that marks no keyframes is not read to its end.
_MAX_PACKETS_BEFORE_KEYFRAME = 1000


def _pictures(container: Any) -> Any:
    """The video stream, if there is one other than cover art."""
    cover = av.stream.Disposition.attached_pic
    return next((s for s in container.streams.video if not s.disposition & cover), None)


def _first_picture(video: Any) -> float:
    """A capture may begin between keyframes, with packets that cannot be decoded."""
    start, context = video.start_time, video.codec_context
    waits = context and context.codec.canonical_name in _WAIT_FOR_KEYFRAME
    most = _MAX_PACKETS_BEFORE_KEYFRAME if waits else 0
    with suppress(av.FFmpegError, IndexError):  # It ends at the damage.
        for number, packet in enumerate(islice(resynced_packets(video), most)):
            if packet.is_keyframe:
                # An edit list may hide the keyframe.
                if number and packet.pts is not None:
                    start = max(start, packet.pts)
                break
    return float(start * video.time_base)


class _Container:
    """What the rest of the file says of time. It is read only if the sound has gaps."""

    def __init__(self, encoded: Content | str) -> None:
        self._encoded = encoded

    @cached_property
    def _format_and_start(self) -> tuple[str, float]:
        with opened(as_file(self._encoded)) as container:
            if container is None:
                return "", math.inf
            name, video = container.format.name.partition(",")[0], _pictures(container)
            if video is None or video.start_time is None:
                return name, math.inf
            return name, _first_picture(video)

    @cached_property
    def _picture_times(self) -> npt.NDArray[np.float64]:
        times = []
        with opened(as_file(self._encoded)) as container:
            if (video := _pictures(container)) is not None:
                with suppress(av.FFmpegError, IndexError):  # It ends at the damage.
                    for packet in resynced_packets(video):
                        if packet.pts is not None:
                            times.append(float(packet.pts * video.time_base))
        return np.sort(times)

    @property
    def first_picture(self) -> float:
        """Its time, or infinity if there is none."""
        return self._format_and_start[1]

    def start(self, first_sound: float) -> float:
        """The time of the first picture or sound."""
        if abs(first_sound) <= _TOLERANCE_SECONDS:
            return first_sound
        return min(first_sound, self.first_picture)

    def seconds_between(self, start: float, end: float) -> float:
        """How long a player takes from one timestamp to a later one."""
        name = self._format_and_start[0]
        if name in _SPLICEABLE and end - start > _SPLICE_SECONDS:
            times = self._picture_times
            steps = np.diff([start, *times[(start < times) & (times < end)], end])
            return float(steps[steps <= _SPLICE_SECONDS].sum())
        return end - start if name in _STAMPED + _SPLICEABLE else 0.0


def clock_start(encoded: Content | str, first_sound: float) -> float:
    """The timestamp from which a time range counts."""
    first_picture = _Container(encoded).first_picture
    return first_sound if first_picture == math.inf else first_picture


def on_the_clock(
    blocks: Iterable[StampedBlock],
    encoded: Content | str,
    block_size: int,
    origin: float = math.nan,
) -> Iterator[Block]:
    """`blocks` of the file `encoded`, with silence where it has no sound.

    The result begins at the timestamp `origin`, or else where the file does.
    """
    container = _Container(encoded)
    due, silent = origin, 0
    for samples, rate, stamp in blocks:
        channels, length = samples.shape
        if math.isnan(due) and not math.isnan(stamp):
            due = container.start(stamp)
        if stamp - due > _TOLERANCE_SECONDS:
            gap = round(container.seconds_between(due, stamp) * rate)
            step = block_size // channels + 1
            for left in range(gap, 0, -step):
                silence = np.zeros((channels, min(left, step)), np.float32)
                if (silent := silent + silence.size) > _MAX_SILENT_SAMPLES:
                    raise ValueError(
                        "Audio exceeds 1 GiB of silence, which the gaps between its "
                        "timestamps call for. They are probably damaged."
                    )
                yield silence, rate
            due = stamp
        elif due - stamp > _RESTART_SECONDS:
            due = stamp
        yield samples, rate
        due += length / max(rate, 1)
