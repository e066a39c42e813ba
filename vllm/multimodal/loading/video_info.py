# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Tell a request's sender how its videos were read."""

from collections.abc import Awaitable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from pydantic import BaseModel

_Video = TypeVar("_Video")


class VideoInfo(BaseModel):
    """A field is `None` where the video's loader does not tell."""

    decoder: str | None = None
    duration: float | None = None
    timestamps: list[float] | None = None
    """Of the frames given to the processor, in seconds from the first frame."""


_collected: ContextVar[list[VideoInfo] | None] = ContextVar("video_info", default=None)


@contextmanager
def collecting_video_info() -> Iterator[list[VideoInfo]]:
    """Yield a list that gains an entry for each video fetched within."""
    videos: list[VideoInfo] = []
    token = _collected.set(videos)
    try:
        yield videos
    finally:
        _collected.reset(token)


async def with_video_info(fetch: Awaitable[_Video]) -> _Video:
    """Await a video, and describe it if someone is collecting."""
    if (videos := _collected.get()) is None:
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
    indices, fps = metadata.get("frames_indices"), metadata.get("fps")
    times = getattr(metadata, "frame_times", {})
    timestamps = None
    if indices is not None and (fps or times.keys() >= set(indices)):
        timestamps = [round(times[i] if i in times else i / fps, 3) for i in indices]
    duration = metadata.get("duration")
    return VideoInfo(
        decoder=metadata.get("video_backend"),
        duration=None if duration is None else round(duration, 3),
        timestamps=timestamps,
    )
