# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Tell a request's sender how its videos were read."""

import math
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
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


@dataclass(frozen=True)
class VideoInquiry:
    """What one request wants to be told."""

    videos: list[VideoInfo] = field(default_factory=list)
    """Gains an entry for each video."""
    is_measured: bool = False
    gate: Callable[[list[VideoInfo]], Awaitable[None]] | None = None
    """Is shown the entries once all media is decoded. The request waits for it."""


@contextmanager
def collecting_video_info(
    is_wanted: bool = True, is_measured: bool = False
) -> Iterator[list[VideoInfo]]:
    """Yield a list that, if it is wanted, gains an entry for each video fetched."""
    context = current_context()
    gate = context.video_info.gate if context.video_info else None
    inquiry = VideoInquiry([], is_measured, gate)
    with using(replace(context, video_info=inquiry if is_wanted or gate else None)):
        yield inquiry.videos


def wants_measures() -> bool:
    inquiry = current_context().video_info
    return inquiry is not None and inquiry.is_measured


async def pass_video_gate() -> None:
    """Call when a request's media is decoded. It waits if the sender asked for that."""
    if (inquiry := current_context().video_info) and inquiry.gate and inquiry.videos:
        await inquiry.gate(inquiry.videos)


async def with_video_info(fetch: Awaitable[_Video]) -> _Video:
    """Await a video, and describe it if someone is collecting."""
    if (inquiry := current_context().video_info) is None:
        return await fetch
    videos = inquiry.videos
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
