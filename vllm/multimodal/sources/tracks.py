# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Choose the video and the audio stream of a file: those named, or else FFmpeg's."""

from typing import Any, NamedTuple

from .byte_source import Content
from .programmes import programmes_of

# What the ffmpeg command adds to the pixels or channels of a default stream.
_DEFAULT_SCORE = 5_000_000
# Matroska's name for a title, then MP4's two.
_TITLE_KEYS = ("title", "name", "handler_name")
_MAX_LISTED = 16
_MAX_TITLE_LENGTH = 200


class TrackError(ValueError):
    """`#track=` does not name one stream of a kind."""


class Chosen(NamedTuple):
    video: Any
    audio: Any


def cameras(container: Any) -> list[Any]:
    """The video streams, without cover art."""
    videos = container.streams.video
    return [s for s in videos if not s.disposition & type(s.disposition).attached_pic]


def _titles(stream: Any) -> list[str]:
    tags = {key.lower(): value.strip() for key, value in stream.metadata.items()}
    return [tags[key][:_MAX_TITLE_LENGTH] for key in _TITLE_KEYS if tags.get(key)]


def title_of(stream: Any) -> str | None:
    return next(iter(_titles(stream)), None)


def size_of(stream: Any) -> int:
    """Its pixels or channels. A stream that is listed but never sent has none."""
    if (codec := stream.codec_context) is None:
        return 0
    return int(codec.width * codec.height if stream.type == "video" else codec.channels)


def _best(streams: list[Any]) -> Any:
    """As the ffmpeg command's automatic choice, but a clip comes before a still."""

    def rank(stream: Any) -> tuple[bool, bool, int]:
        is_default = bool(stream.disposition & type(stream.disposition).default)
        size = size_of(stream)
        return size > 0, stream.frames != 1, size + _DEFAULT_SCORE * is_default

    return max(streams, key=rank, default=None)


def _listed(streams: list[Any]) -> str:
    def describe(stream: Any) -> str:
        title = title_of(stream)
        return f"{stream.index} ({stream.type}{f', {title!r}' if title else ''})"

    return "The file's tracks are " + ", ".join(map(describe, streams[:_MAX_LISTED]))


def _named(streams: list[Any], tracks: tuple[str, ...]) -> Chosen:
    named: dict[str, Any] = {}
    for name in tracks:
        found = [s for s in streams if str(s.index) == name]
        found = found or [s for s in streams if name in _titles(s)]
        if not found:
            raise TrackError(f"There is no track {name[:64]!r}. {_listed(streams)}.")
        for stream in found:
            if named.setdefault(stream.type, stream) is not stream:
                raise TrackError(
                    f"#track= names more than one {stream.type} stream. "
                    f"{_listed(streams)}."
                )
    return Chosen(named.get("video"), named.get("audio"))


def track_kinds(container: Any, tracks: tuple[str, ...]) -> dict[str, str]:
    """For each name, whether it is of a `video` or an `audio` stream."""
    streams = sorted(
        [*cameras(container), *container.streams.audio], key=lambda s: s.index
    )
    return {n: "video" if _named(streams, (n,)).video else "audio" for n in tracks}


def _in_programme(streams: list[Any], other: Any, data: Content) -> list[Any]:
    if other is None or other.container.format.name != "mpegts":
        return streams
    programmes = programmes_of(data)
    own = programmes.get(other.id)
    return [s for s in streams if own is None or programmes.get(s.id, own) == own]


def choose_streams(container: Any, data: Content, tracks: tuple[str, ...]) -> Chosen:
    """`data` is the container's file. Both streams come from one programme."""
    videos, sounds = cameras(container), list(container.streams.audio)
    streams = sorted(videos + sounds, key=lambda stream: stream.index)
    video, audio = _named(streams, tracks)
    video = video or _best(_in_programme(videos, audio, data))
    shown = video if video and size_of(video) else None
    return Chosen(video, audio or _best(_in_programme(sounds, shown, data)))


def choose_video(container: Any, data: Content, tracks: tuple[str, ...]) -> Any:
    """Naming only a sound may be a miscount, which must not show another camera."""
    videos = cameras(container)
    if not tracks:
        return _best(videos)
    streams = sorted([*videos, *container.streams.audio], key=lambda s: s.index)
    video, audio = _named(streams, tracks)
    if video is None and len(videos := _in_programme(videos, audio, data)) > 1:
        raise TrackError(
            "#track= names a sound, but none of the cameras. Name both, as in "
            f"#track={videos[0].index}&track={audio.index}. {_listed(streams)}."
        )
    return video or _best(videos)
