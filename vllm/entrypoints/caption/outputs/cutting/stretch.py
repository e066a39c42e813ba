# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Which frames a time range has, and when a clip of it shows each."""

from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from vllm.multimodal.video_decoders.bitstreams.base import Ints
from vllm.multimodal.video_decoders.planning.timeline import Timeline
from vllm.utils.media_fragments import TimeRange

_TICKS_PER_SECOND = 90_000
_LEAST_TICKS_PER_SECOND = 10_000
# Matroska and FLV round their times to a millisecond.
_ROUNDING_SECONDS = 0.0011


@dataclass(frozen=True)
class Stretch:
    """A clip begins with its first frame, so clips that meet share out the sound."""

    frames: range
    stamps: Ints
    """When each frame appears in the clip, and last when the pictures end."""

    tick: Fraction
    """The seconds in one unit of `stamps`."""

    sound: TimeRange
    """What goes with the frames, on the recording's clock."""

    @property
    def rate(self) -> Fraction:
        """The mean number of frames in a second."""
        exact = len(self.frames) / (int(self.stamps[-1]) * self.tick)
        return exact.limit_denominator(1001) or exact

    @classmethod
    def of(cls, timeline: Timeline, wanted: TimeRange) -> "Stretch":
        first, start, clip = timeline.within(wanted)
        frames = range(first, first + len(clip.times))
        end = _end(timeline, frames, wanted)
        # The sound may go on behind the last picture.
        is_last = frames.stop == len(timeline.times)
        sound = TimeRange(start, max(end, wanted.end) if is_last else end)
        stamps, tick = _stamps(np.append(clip.times, end - start), timeline.fps)
        return cls(frames, stamps, tick, sound)


def _end(timeline: Timeline, frames: range, wanted: TimeRange) -> float:
    """When the next frame is due, unless the next range would hold the last one."""
    times = timeline.times
    if frames.stop < len(times):
        due = float(times[frames.stop])
    elif (due := timeline.source.duration) <= times[-1] + _ROUNDING_SECONDS:
        return float(times[-1]) + 1 / timeline.fps
    if wanted.end + timeline.tolerance >= due:
        return due
    following, _, _ = timeline.within(TimeRange(wanted.end, due + 1))
    return wanted.end if following < frames.stop else due


def _stamps(times: np.ndarray, fps: float) -> tuple[Ints, Fraction]:
    """A constant rate stays exact, even if its container has rounded the times."""
    steps = np.arange(len(times))
    rate = Fraction(fps).limit_denominator(1001)
    if rate and np.abs(times - steps / float(rate)).max() <= _ROUNDING_SECONDS:
        scale = -(-_LEAST_TICKS_PER_SECOND // rate.numerator)
        return steps * rate.denominator * scale, Fraction(1, rate.numerator * scale)
    stamps = np.rint(times * _TICKS_PER_SECOND).astype(np.int64)
    # A muxer refuses two frames of one time.
    return np.maximum.accumulate(stamps - steps) + steps, Fraction(1, _TICKS_PER_SECOND)
