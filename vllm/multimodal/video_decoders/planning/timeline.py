# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A video's frames in time: the one source of frame count, rate and duration."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import numpy.typing as npt

from vllm.multimodal.sources.clock import SPLICE_SECONDS
from vllm.utils.media_fragments import TimeRange

from ..base import VideoSourceMetadata
from .findings import Findings, Spans

_DEFAULT_FPS = 25.0
_USUAL_FPS = 30
# In a variable-rate stream, the codec's header gives a clock's rate instead.
_MAX_CODEC_FPS = 480
# A step is a gap if it is this long, and nearly all others have the usual length.
_GAP_SECONDS, _GAP_FRAMES, _STEADY_SHARE = 0.25, 3, 0.9
# FFmpeg rounds an MP4's edits to whole frames, so one may overlap the next.
_EDIT_OVERLAP_SECONDS, _LEAST_STEP_SECONDS = 0.3, 0.002
# Containers and callers both round times to a millisecond.
_ROUNDING_SECONDS = 0.00075
# A time that is worked out from a container's rounded ones can be 2 ms further off.
_MOST_ERROR_SECONDS = _ROUNDING_SECONDS + 0.002
# A frame that began before a range is part of it if it stays on show for this long.
_HELD_SECONDS = 0.25


def _stated_rates(stream: Any, has_stamps: bool) -> list[float]:
    """The rates in the headers, the most credible first."""
    rates = [stream.average_rate, stream.guessed_rate]
    if not has_stamps:
        # FFmpeg gives every bare stream an average of 25.
        rates.insert(0, stream.codec_context.framerate)
        rates = [rate for rate in rates if rate and rate <= _MAX_CODEC_FPS]
    return [float(rate) for rate in rates if rate and rate > 0]


@dataclass(frozen=True)
class Timeline:
    times: npt.NDArray[np.float64]
    """When each frame appears, in seconds from the first."""

    fps: float
    """The mean rate."""

    start: float
    """The first frame's own timestamp, in seconds. NaN if it has none."""

    findings: Findings = field(default_factory=Findings, compare=False)

    @property
    def is_even(self) -> bool:
        """Whether each frame is within a quarter step of where the rate puts it."""
        drift = self.times * self.fps - np.arange(len(self.times))
        return bool(np.abs(drift).max() < 0.25)

    @property
    def source(self) -> VideoSourceMetadata:
        count = len(self.times)
        return VideoSourceMetadata(count, self.fps, count / self.fps)

    def at_constant_rate(self) -> VideoSourceMetadata:
        """The clip at a rate that misses none of its frames, within a usual rate."""
        closest = max(np.diff(self.times).min(initial=1.0), 1 / _USUAL_FPS)
        duration = self.source.duration
        count = max(len(self.times), round(duration / closest))
        return VideoSourceMetadata(count, count / duration, duration)

    @property
    def is_one_held_frame(self) -> bool:
        return len(self.times) == 1 and self.source.duration > _HELD_SECONDS

    @cached_property
    def tolerance(self) -> float:
        """A time that is so near to a frame's own, in seconds, names that frame."""
        closest = np.diff(self.times).min(initial=1.0)
        return float(np.clip(0.45 * closest, _ROUNDING_SECONDS, _MOST_ERROR_SECONDS))

    def gaps(self) -> Spans:
        """Where pictures are missing from a stream that otherwise has one rate."""
        steps = np.diff(self.times)
        is_gap = steps > _GAP_SECONDS
        if is_gap.any():
            usual = np.median(steps)
            is_steady = np.mean(abs(steps - usual) < usual / 2) >= _STEADY_SHARE
            is_gap &= (steps > _GAP_FRAMES * usual) & is_steady
        return np.column_stack([self.times[:-1][is_gap], self.times[1:][is_gap]])

    def with_findings(
        self, findings: Findings, container: str, splices: Iterable[float]
    ) -> "Timeline":
        """`splices` are timestamps. MP4 lists its frames, so none goes missing."""
        closed = np.repeat(np.nan_to_num(np.array([*splices]) - self.start), 2)
        findings = findings.with_gaps(closed)
        if container != "mov":
            findings = findings.with_gaps(self.gaps())
        return replace(self, findings=findings)

    def within(self, wanted: TimeRange) -> tuple[int, float, "Timeline"]:
        """The number and time of the range's first frame, and the range as a clip."""
        count = len(self.times)
        duration = max(self.source.duration, self.times[-1] + 2 * _ROUNDING_SECONDS)
        if wanted.start + _ROUNDING_SECONDS >= duration:
            raise wanted.outside(duration)
        bounds = np.array([wanted.start, wanted.end]) - self.tolerance
        first, stop = np.searchsorted(self.times, bounds).tolist()
        stop = max(stop, 1)
        if first == stop or self.times[first] - wanted.start > _HELD_SECONDS:
            first -= 1
        times = np.maximum(self.times[first:stop], wanted.start)
        start = float(times[0])
        following = self.times[stop] if stop < count else duration
        clip = Timeline(times - start, self.fps, self.start + start)
        if not clip.is_even or abs((following - start) * self.fps - len(times)) >= 1:
            seconds = min(following, wanted.end) - start
            clip = Timeline(clip.times, len(times) / float(seconds), clip.start)
        return first, start, clip

    @classmethod
    def of(
        cls, stream: Any, stamps: npt.NDArray[np.float64], last_duration: int
    ) -> "Timeline":
        """Build it from the frames' timestamps, in display order.

        A timestamp that is unknown is NaN. Headers are believed only as far as
        the timestamps bear them out.
        """
        tick = float(stream.time_base or 0)
        stated = _stated_rates(stream, has_stamps=not np.isnan(stamps).all())
        steps = np.diff(stamps) * tick
        is_sound = steps >= 0
        if has_edits := stream.container.format.name.startswith("mov"):
            is_sound |= steps > -_EDIT_OVERLAP_SECONDS
        # A long step that is taken back at once is a damaged timestamp.
        is_sound[:-1] &= (steps[:-1] <= SPLICE_SECONDS) | is_sound[1:]
        if (moving := steps[is_sound & (steps > 0)]).size:
            usual = float(np.median(moving))
        else:
            usual, is_sound = 1 / (stated or [_DEFAULT_FPS])[0], np.zeros_like(is_sound)
        times = np.concatenate([[0.0], np.cumsum(np.where(is_sound, steps, usual))])
        if has_edits and (steps < 0).any():
            # The frames that run over the next edit's start make way for it.
            spacing = np.arange(len(times)) * _LEAST_STEP_SECONDS
            times = np.minimum.accumulate((times - spacing)[::-1])[::-1] + spacing
            times -= times[0]

        count = len(times)
        duration = float(times[-1]) + max(last_duration * tick, usual)
        stated += [rate / 2 for rate in stated]  # A header may count fields.
        # Timestamps are rounded to ticks; the header has the exact ratio.
        exact = (rate for rate in stated if abs(count / rate - duration) < usual / 2)
        return cls(times, next(exact, count / duration), float(stamps[0]) * tick)
