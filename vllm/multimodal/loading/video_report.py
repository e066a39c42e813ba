# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""What is told of a video beside its frames: its facts, tracks, faults and measures."""

from dataclasses import dataclass
from typing import Literal

WarningKind = Literal["cut_short", "damaged", "gap", "replaced"]


@dataclass(frozen=True)
class VideoFacts:
    """What the index knows of the whole stream. The size is as a player shows it."""

    width: int
    height: int
    fps: float
    codec: str
    has_audio: bool


@dataclass(frozen=True)
class VideoMeasures:
    """What the sampled frames show. docs/features/video_measures.md defines each."""

    brightness: float
    highlight: float
    sharpness: float
    motion: float | None
    change: float | None
    phash: str
    fingerprint: str


@dataclass(frozen=True)
class VideoTrack:
    """One of a file's video streams. `#track=` takes its number or its title."""

    number: int
    title: str | None
    width: int
    height: int


@dataclass(frozen=True)
class VideoWarning:
    """One way in which the frames are not those of a whole, sound recording."""

    kind: WarningKind
    message: str


@dataclass(frozen=True)
class VideoReport:
    track: int | None = None
    """The number of the stream that is shown."""
    other_tracks: tuple[VideoTrack, ...] = ()
    chosen_by: tuple[str, ...] = ()
    """The tracks that the decoder was asked for."""
    warnings: tuple[VideoWarning, ...] = ()
    facts: VideoFacts | None = None
