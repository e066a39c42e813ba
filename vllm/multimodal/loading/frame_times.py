# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Tell models when the frames of a variable-rate clip really appear."""

from typing import Any

from .video_report import VideoReport

# Closer than this to `index / fps`, a frame's time needs no correction.
_TOLERANCE_SECONDS = 0.02
_TICKS_PER_SECOND = 100


class TimedMetadata(dict[str, Any]):
    """Video metadata that knows its frames' times.

    They are an attribute because processors refuse keys that they do not know.
    """

    frame_times: dict[int, float]
    """Seconds from the file's first frame, by frame index."""

    start: float | None = None
    """With a time range, the time of frame 0. The model's clock begins there."""

    report: VideoReport | None = None


def with_frame_times(
    metadata: dict[str, Any],
    times: dict[int, float],
    start: float | None = None,
    report: VideoReport | None = None,
) -> TimedMetadata:
    timed = TimedMetadata(metadata)
    timed.frame_times, timed.start, timed.report = times, start, report
    return timed


def on_even_clock(metadata: Any) -> Any:
    """Restate a variable-rate clip's metadata so that `index / fps` is true.

    Every model derives its timestamps that way. The clip is described as one with
    a high, constant rate, from which the frames at the right moments were taken.
    A processor that samples by itself needs the real indices, and gets them.
    """
    if not isinstance(metadata, TimedMetadata) or metadata.get("do_sample_frames"):
        return metadata
    indices, fps = metadata["frames_indices"], metadata["fps"]
    if not fps or not set(indices) <= metadata.frame_times.keys():
        return metadata
    times = [metadata.frame_times[index] - (metadata.start or 0) for index in indices]
    if all(abs(i / fps - t) <= _TOLERANCE_SECONDS for i, t in zip(indices, times)):
        return metadata

    rate = max(_TICKS_PER_SECOND, fps)
    ticks = [round(time * rate) for time in times]
    total = max(round(metadata["duration"] * rate), max(ticks) + 1)
    return {**metadata, "fps": rate, "frames_indices": ticks, "total_num_frames": total}
