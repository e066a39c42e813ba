# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Open a file with FFmpeg's demuxer, and read its packets as far as damage allows."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import IO, Any

HEADER_CODECS = ("av1", "h264", "hevc", "vp9")
"""The codecs whose format the video index reads without decoding."""
RESYNCING_FORMATS = ("mpegts", "ogg")
"""FFmpeg searches these for the next packet, but reports an error after each 64 kB."""

_LEAST_SEARCHED_BYTES = 32 << 10


@cache
def _other_decoders() -> str:
    import av

    header_decoders = {*HEADER_CODECS, "libaom-av1", "libdav1d", "libvpx-vp9"}
    return ",".join(av.codecs_available - header_decoders)


def open_container(
    file: IO[bytes], probe: bool = False, options: dict[str, Any] | None = None
) -> Any:
    """FFmpeg decodes a keyframe to learn a stream's format, with these `options`.

    Without `probe` it does not for `HEADER_CODECS`, whose streams then have only what
    the container states.
    """
    import av

    # Playlists and concat lists name other files; none may be opened.
    demuxing = {"protocol_whitelist": "none"}
    if not probe:
        demuxing["codec_whitelist"] = _other_decoders()
    arguments: dict[str, Any] = {"options": options, "container_options": demuxing}
    if int(av.__version__.partition(".")[0]) < 19:
        arguments["metadata_errors"] = "ignore"  # Else a tag must be UTF-8.
    return av.open(file, "r", **arguments)


@contextmanager
def opened(file: IO[bytes]) -> Iterator[Any]:
    """The container, or None if FFmpeg cannot open it. `file` is closed with it."""
    import av

    with file:
        try:
            container = open_container(file)
        except (av.FFmpegError, OSError, ValueError):
            yield None
            return
        with container:
            yield container


def format_name(container: Any) -> str:
    return str(container.format.name.partition(",")[0])


def demux(*streams: Any) -> Iterator[Any]:
    """The streams' packets, up to the end of the file or to damage that ends it."""
    import av

    container = streams[0].container
    # More errors than these would mean that the search does not advance.
    searches = container.size // _LEAST_SEARCHED_BYTES
    can_resync = container.format.name in RESYNCING_FORMATS
    with suppress(av.FFmpegError, OSError, IndexError):
        for _ in range(1 + searches * can_resync):
            with suppress(av.BlockingIOError, av.InvalidDataError):
                yield from (p for p in container.demux(*streams) if p.size)
                return
