# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Tell a request's sender how its videos were read."""

import math
from collections.abc import Awaitable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, TypeVar

from pydantic import BaseModel

from .context import current_context, using
from .frame_times import TimedMetadata
from .video_report import VideoFacts, VideoMeasures, VideoTrack, VideoWarning

_Video = TypeVar("_Video")


class VideoInfo(BaseModel):
    """A field is `None` where the video's loader does not tell."""

    decoder: str | None = None
    duration: float | None = None
    """Of the time range, if the URL has one."""
    timestamps: list[float] | None = None
    """Of the frames given to the processor, in seconds from the file's first."""
    track: int | None = None
    """The number of the stream that they come from."""
    other_tracks: list[VideoTrack] | None = None
    """The file's other cameras, which the model did not see."""
    warnings: list[VideoWarning] | None = None
    """What was cut short, damaged, missing or replaced. Empty for a sound file."""
    facts: VideoFacts | None = None
    measures: VideoMeasures | None = None
    """Only if the request asked for them."""


@contextmanager
def collecting_video_info(is_wanted: bool = True) -> Iterator[list[VideoInfo]]:
    """Yield a list that, if it is wanted, gains an entry for each video fetched."""
    videos: list[VideoInfo] = []
    with using(replace(current_context(), video_info=videos if is_wanted else None)):
        yield videos


async def with_video_info(fetch: Awaitable[_Video]) -> _Video:
    """Await a video, and describe it if someone is collecting."""
    if (videos := current_context().video_info) is None:
        return await fetch
    # Fetches start in the request's order, but finish in any.
    place = len(videos)
    videos.append(VideoInfo())
    video = await fetch
    match getattr(video, "media", video):
        case (_, dict() as metadata):
            videos[place] = describe_video(metadata)
    return video


def describe_video(metadata: dict[str, Any]) -> VideoInfo:
    """A plugin's loader may give numbers as tensors or arrays, or something else."""
    decoder, duration = metadata.get("video_backend"), _number(metadata.get("duration"))
    report = metadata.report if isinstance(metadata, TimedMetadata) else None
    return VideoInfo(
        decoder=decoder if isinstance(decoder, str) else None,
        duration=None if duration is None else round(duration, 3),
        timestamps=_timestamps(metadata),
        track=report.track if report else None,
        other_tracks=list(report.other_tracks) if report else None,
        warnings=list(report.warnings) if report else None,
        facts=report.facts if report else None,
        measures=metadata.measures if isinstance(metadata, TimedMetadata) else None,
    )


def _number(value: Any) -> float | None:
    try:
        number = float(value)
    except (RuntimeError, TypeError, ValueError):
        return None
    return number if math.isfinite(number) else None


def _timestamps(metadata: dict[str, Any]) -> list[float] | None:
    try:
        indices = [_number(index) for index in metadata["frames_indices"]]
    except (KeyError, TypeError):
        return None
    times = metadata.frame_times if isinstance(metadata, TimedMetadata) else {}
    fps, timestamps = _number(metadata.get("fps")), []
    for index in indices:
        if index is not None and index in times:
            timestamps.append(times[int(index)])
        elif index is not None and fps:
            timestamps.append(index / fps)
        else:
            return None
    return [round(time, 3) for time in timestamps]
