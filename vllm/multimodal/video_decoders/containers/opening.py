# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Open a video file, and read the packets of its video stream."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import av
from av.stream import Disposition

from vllm import envs
from vllm.multimodal.sources.byte_source import Content, as_file
from vllm.multimodal.sources.file_faults import why_not_media, why_unopenable
from vllm.multimodal.sources.mp4_boxes import has_encrypted_track, headers_of
from vllm.multimodal.sources.resync import resynced_packets

from ..base import check_frame_pixel_limit
from ..errors import InvalidVideoError

HEADER_CODECS = ("av1", "h264", "hevc", "vp9")
"""The codecs whose format `picture_format` reads without decoding."""
# FFmpeg's decoders for those. It opens no decoder that is missing from a whitelist.
_HEADER_DECODERS = {*HEADER_CODECS, "libaom-av1", "libdav1d", "libvpx-vp9"}
_OTHER_DECODERS = ",".join(av.codecs_available - _HEADER_DECODERS)
_ENCRYPTED = "it is encrypted"


def decoder_options() -> dict[str, Any]:
    # Without this flag, FFmpeg crops less on the left than a header says.
    options = {"flags": "+unaligned"}
    # It must not allocate a picture over the limit, mid-clip either. It counts rows
    # with their padding.
    if (limit := envs.VLLM_MAX_IMAGE_PIXELS) > 0:
        options["max_pixels"] = str(min(2 * limit, 2**31 - 1))
    return options


def quick_options() -> dict[str, Any]:
    """For decoding a picture only to learn its format, as opening a file does."""
    return {**decoder_options(), "skip_loop_filter": "all", "skip_idct": "all"}


def _main_video(container: Any) -> Any:
    """Never a cover. A clip before a still, then the default, then the first."""
    videos = container.streams.video
    return min(
        (s for s in videos if not s.disposition & Disposition.attached_pic),
        key=lambda s: (s.frames == 1, not s.disposition & Disposition.default),
        default=None,
    )


def is_animated_webp(data: Content) -> bool:
    """By the flag in its extended header (RFC 9649, 2.7)."""
    is_extended = data[:4] == b"RIFF" and data[8:16] == b"WEBPVP8X"
    return is_extended and bool(int.from_bytes(data[20:21]) & 2)


@contextmanager
def _open_container(data: Content, probe: bool) -> Iterator[Any]:
    # Playlists and concat lists name other files; none may be opened.
    options = {"protocol_whitelist": "none"}
    if not probe:
        options["codec_whitelist"] = _OTHER_DECODERS
    with as_file(data) as file:
        try:
            container = av.open(
                file, "r", options=quick_options(), container_options=options
            )
        except (av.FFmpegError, OSError, ValueError) as error:
            cause = why_unopenable(data, getattr(error, "strerror", None))
            raise InvalidVideoError(cause) from None
        with container:
            yield container


@contextmanager
def open_video(data: Content, probe: bool = True) -> Iterator[Any]:
    """Yield the video stream that a player would show.

    FFmpeg decodes a keyframe to learn a stream's format. Without `probe` it does not
    for `HEADER_CODECS`, whose stream then has only what the container states.
    """
    if cause := why_not_media(data):
        raise InvalidVideoError(cause)
    if has_encrypted_track(headers_of(data), "video"):
        raise InvalidVideoError(_ENCRYPTED)
    with _open_container(data, probe) as container:
        stream = _main_video(container)
        if stream is None:
            raise InvalidVideoError("it has no video stream")
        if "enc_key_id" in stream.metadata:  # As FFmpeg marks it in Matroska.
            raise InvalidVideoError(_ENCRYPTED)
        context = stream.codec_context
        if context is None:
            raise InvalidVideoError("there is no decoder for its codec")
        check_frame_pixel_limit(context.width, context.height)
        is_probed = probe or context.codec.canonical_name not in HEADER_CODECS
        if is_probed and not (context.width and context.height and context.pix_fmt):
            raise InvalidVideoError("no frame of it can be decoded")
        yield stream


def demux(stream: Any) -> Iterator[Any]:
    """The stream's packets, up to the end of the file or to damage that ends it."""
    try:
        for packet in resynced_packets(stream):
            if packet.size:
                yield packet
    except (av.FFmpegError, OSError, IndexError):
        return
