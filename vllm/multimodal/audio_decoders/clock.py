# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Keep sound on the file's clock, with silence for a late start and for gaps.

Sound that overlaps itself is trimmed only to keep it with a video's pictures. Silence
is made in blocks, like decoded sound, so the limits stop a timestamp far ahead.
"""

import math
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from ..sources.byte_source import Content
from ..sources.clock import (
    SPLICE_SECONDS,
    Clock,
    TimedPart,
    clock_of,
    waits_for_keyframe,
)
from ..sources.demuxing import demux, format_name, opened
from ..sources.parts import part_of
from .probe import as_content, as_file, streams_of
from .waveform import Block, Samples

StampedBlock = tuple[Samples, int, float]
"""A block, and the time of its first sample in seconds. NaN if that is unknown."""

BLOCK_DRIFT_SECONDS = 0.05
"""A backend begins a new block at a frame that lies this far from its place."""

# Timestamps are rounded, and jitter. FFmpeg's resampler lets as much pass.
_TOLERANCE_SECONDS = 0.1
# The overlap that is let pass. Where parts meet, their padding is trimmed at once.
_OVERLAP_SECONDS, _JOINED_OVERLAP_SECONDS = 0.05, 0.02
# A longer step back is a clock that started again.
_RESTART_SECONDS = 1.0
# Timestamps that overlap by more of the sound than this are not believed.
_MOST_TRIMMED_SHARE = 0.2
# These stamp sound exactly enough to trim it by.
_EXACT = ("flv", "matroska", "mov", "mpeg", "mpegts")
# Other formats store no times, and FFmpeg's estimates fail at a change of rate.
_STAMPED = (*_EXACT, "asf", "avi", "mxf", "nut", "ogg", "rm", "wtv")
# It holds even where the caller sets no limit.
_MAX_SILENT_SAMPLES = 1 << 28
# A stream that marks no keyframes is not read to its end.
_MAX_PACKETS_BEFORE_KEYFRAME = 1000


def _first_picture(video: Any) -> float:
    """A capture may begin between keyframes, with packets that cannot be decoded."""
    packets = islice(demux(video), _MAX_PACKETS_BEFORE_KEYFRAME)
    if (first := next(packets, None)) is None:
        return math.inf
    if waits_for_keyframe(video) and not first.is_keyframe:
        first = next((packet for packet in packets if packet.is_keyframe), first)
    # An edit list may hide the keyframe.
    stamp = video.start_time if first.is_discard or first.pts is None else first.pts
    return math.inf if stamp is None else float(stamp * video.time_base)


class _Head(NamedTuple):
    format: str = ""
    first_picture: float = math.inf
    first_sound: float = math.inf


class Recording:
    """What the rest of a file says of its sound's time. It is read only at need."""

    def __init__(
        self,
        encoded: Content | str,
        tracks: tuple[str, ...] = (),
        seconds: float = math.inf,
    ) -> None:
        """No more than its first `seconds` will be played."""
        self.encoded, self.tracks, self._seconds = encoded, tracks, seconds

    @cached_property
    def clock(self) -> Clock | None:
        return clock_of(as_content(self.encoded), self.tracks, self._seconds)

    @property
    def is_joined(self) -> bool:
        """Whether its packets must be given new timestamps, by `clock`."""
        return self.clock is not None and not self.clock.is_plain

    def content_of(self, part: TimedPart) -> Content:
        return part_of(as_content(self.encoded), part.extent)

    @cached_property
    def first_with_sound(self) -> Content | str:
        """The first part of the file that has sound, or else all of it."""
        parts = self.clock.parts if self.clock and len(self.clock.parts) > 1 else ()
        return next((self.content_of(p) for p in parts if p.audio.size), self.encoded)

    @cached_property
    def _head(self) -> _Head:
        with opened(as_file(self.first_with_sound)) as container:
            if container is None:
                return _Head()
            head = _Head(format_name(container))
            video, audio = streams_of(container, self.first_with_sound, self.tracks)
            if audio and audio.start_time is not None:
                first_sound = float(audio.start_time * audio.time_base)
                head = head._replace(first_sound=first_sound)
            if video:
                head = head._replace(first_picture=_first_picture(video))
            return head

    @property
    def first_picture(self) -> float:
        """Its time, or infinity if there is none."""
        if self.clock is None:
            return self._head.first_picture
        has_pictures = any(part.video.size for part in self.clock.parts)
        return self.clock.start if has_pictures else math.inf

    @property
    def has_pictures(self) -> bool:
        return self.first_picture < math.inf

    @property
    def sound_comes_first(self) -> bool:
        _, first_picture, first_sound = self._head
        return _TOLERANCE_SECONDS < first_picture - first_sound < math.inf

    @property
    def trims_overlaps(self) -> bool:
        return self._head.format in _EXACT and self.has_pictures

    def start(self, first_sound: float) -> float:
        """The time of the first picture or sound."""
        if abs(first_sound) <= _TOLERANCE_SECONDS:
            return first_sound
        return min(first_sound, self.first_picture)

    def is_pause(self, seconds: float) -> bool:
        """Whether a player is silent during a step of the timestamps."""
        if self._head.format == "ogg" and not self.has_pictures:
            return seconds <= SPLICE_SECONDS
        return self._head.format in _STAMPED


def on_the_clock(
    blocks: Iterable[StampedBlock],
    recording: Recording,
    block_size: int,
    origin: float = math.nan,
) -> Iterator[Block]:
    """`blocks` of `recording`, with silence where it has no sound.

    The result begins at the timestamp `origin`, or else where the file does.
    """
    due, silent, may_trim = origin, 0, _RESTART_SECONDS
    slack = _JOINED_OVERLAP_SECONDS if recording.is_joined else _OVERLAP_SECONDS
    for samples, rate, stamp in blocks:
        channels, length = samples.shape
        if math.isnan(due) and not math.isnan(stamp):
            due = recording.start(stamp)
        if stamp - due > _TOLERANCE_SECONDS:
            gap = round((stamp - due) * rate) if recording.is_pause(stamp - due) else 0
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
        elif slack < due - stamp <= may_trim and recording.trims_overlaps:
            samples = samples[:, round((due - stamp) * rate) :]
            may_trim -= (length - samples.shape[1]) / max(rate, 1)
        if samples.size:
            yield samples, rate
        due += samples.shape[1] / max(rate, 1)
        may_trim += _MOST_TRIMMED_SHARE * length / max(rate, 1)
