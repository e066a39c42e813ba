# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Tell models when a clip's frames really appear.

Every model takes a frame's time to be `index / fps`, or its sample to have one pace.
"""

import math
from typing import Any

import numpy as np

from .video_report import VideoMeasures, VideoReport

# Closer than this to `index / fps`, a frame's time needs no correction.
_TOLERANCE_SECONDS = 0.02
_TICKS_PER_SECOND = 100
# Containers round times to a millisecond.
_ROUNDING_SECONDS = 0.001


class TimedMetadata(dict[str, Any]):
    """Video metadata that knows its frames' times.

    They are an attribute because processors refuse keys that they do not know.
    """

    frame_times: dict[int, float]
    """Seconds from the file's first frame, by frame index."""

    start: float | None = None
    """With a time range, the time of frame 0. The model's clock begins there."""

    report: VideoReport | None = None
    measures: VideoMeasures | None = None


def with_frame_times(
    metadata: dict[str, Any],
    times: dict[int, float],
    start: float | None = None,
    report: VideoReport | None = None,
    *,
    is_sampled: bool = False,
) -> TimedMetadata:
    """`is_sampled` says that a rule chose the frames, even if it chose them all.

    A processor would sample them again by their mean rate. If that rate misplaces
    them, it is told not to.
    """
    timed = TimedMetadata(metadata)
    timed.frame_times, timed.start, timed.report = times, start, report
    if is_sampled and _true_times(timed):
        timed["do_sample_frames"] = False
    return timed


def _true_times(metadata: Any, in_whole_ms: bool = False) -> list[float]:
    """The frames' times on the model's clock, or none if `index / fps` gives them."""
    if not isinstance(metadata, TimedMetadata):
        return []
    indices, fps = metadata["frames_indices"], metadata["fps"]
    if not fps or not set(indices) <= metadata.frame_times.keys():
        return []
    times = [metadata.frame_times[index] - (metadata.start or 0) for index in indices]
    told = [i * int(1000 / fps) / 1000 if in_whole_ms else i / fps for i in indices]
    # Some models truncate to seconds, and would read 0.9999 as 0.
    is_true = all(
        abs(said - time) <= _TOLERANCE_SECONDS and said >= int(time + _ROUNDING_SECONDS)
        for said, time in zip(told, times)
    )
    return [] if is_true else times


def frames_on_show(times: Any, moments: Any) -> list[int]:
    """Which frame is on the screen at each moment, given when each frame appears."""
    following = np.searchsorted(times, np.add(moments, _ROUNDING_SECONDS), "right")
    return np.maximum(following - 1, 0).tolist()


def on_even_clock(
    frames: Any, metadata: Any, in_whole_ms: bool = False
) -> tuple[Any, Any]:
    """Restate a clip so that `index / fps` is true.

    A sample is described as taken at the right moments from a clip with a high,
    constant rate. A processor that samples by itself gets a clip that does have a
    constant rate. `in_whole_ms` is for a model that truncates `1 / fps`.
    """
    if not (times := _true_times(metadata, in_whole_ms)):
        return frames, metadata
    fps = metadata["fps"]
    if metadata.get("do_sample_frames"):
        rows = frames_on_show(times, np.arange(len(times)) / fps + _TOLERANCE_SECONDS)
        if rows != list(range(len(rows))):
            frames = frames[rows]
        if not in_whole_ms:
            return frames, {**metadata, "fps": _at_most_whole(fps)}
        times = [row / fps for row in range(len(rows))]

    rate = _TICKS_PER_SECOND if in_whole_ms else max(_TICKS_PER_SECOND, math.ceil(fps))
    ticks = [round(time * rate) for time in times]
    total = max(round(metadata["duration"] * rate), max(ticks) + 1)
    clock = {"fps": rate, "frames_indices": ticks, "total_num_frames": total}
    return frames, {**metadata, **clock}


def _at_most_whole(fps: float) -> float:
    """The whole rate that `fps` exceeds by a rounding error, or else `fps`."""
    return float(int(fps)) if fps % 1 < fps * 1e-3 else fps


def seconds_per_frame(metadata: Any, count: int) -> float | None:
    """The pace of a sample of `count` frames, if `metadata` describes one."""
    indices = metadata.get("frames_indices") if metadata else None
    if indices is None or len(indices) != count or not metadata.get("fps"):
        return None
    total = metadata.get("total_num_frames")
    return total / metadata["fps"] / count if total else None
