# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Open the video stream of a file, or say why it cannot be shown."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import av

from vllm import envs
from vllm.multimodal.sources.byte_source import Content, as_file
from vllm.multimodal.sources.demuxing import HEADER_CODECS, open_container
from vllm.multimodal.sources.file_faults import why_not_media, why_unopenable
from vllm.multimodal.sources.mp4_boxes import has_encrypted_track, headers_of
from vllm.multimodal.sources.tracks import choose_video

from ..base import check_frame_pixel_limit
from ..errors import DolbyVisionError, InvalidVideoError
from .track_headers import needs_dolby_vision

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


def is_animated_webp(data: Content) -> bool:
    """By the flag in its extended header (RFC 9649, 2.7)."""
    is_extended = data[:4] == b"RIFF" and data[8:16] == b"WEBPVP8X"
    return is_extended and bool(int.from_bytes(data[20:21]) & 2)


@contextmanager
def _open_container(data: Content, probe: bool) -> Iterator[Any]:
    with as_file(data) as file:
        try:
            container = open_container(file, probe, quick_options())
        except (av.FFmpegError, OSError, ValueError) as error:
            cause = why_unopenable(data, getattr(error, "strerror", None))
            raise InvalidVideoError(cause) from None
        with container:
            yield container


@contextmanager
def open_video(
    data: Content, probe: bool = True, tracks: tuple[str, ...] = ()
) -> Iterator[Any]:
    """Yield the video stream that `tracks` name, or else the one that FFmpeg shows.

    `probe` is as for `open_container`.
    """
    if cause := why_not_media(data):
        raise InvalidVideoError(cause)
    if has_encrypted_track(headers := headers_of(data), "video"):
        raise InvalidVideoError(_ENCRYPTED)
    with _open_container(data, probe) as container:
        stream = choose_video(container, data, tracks)
        if stream is None:
            raise InvalidVideoError("it has no video stream")
        if "enc_key_id" in stream.metadata:  # As FFmpeg marks it in Matroska.
            raise InvalidVideoError(_ENCRYPTED)
        context = stream.codec_context
        if context is None:
            raise InvalidVideoError("there is no decoder for its codec")
        if needs_dolby_vision(headers, stream):
            raise DolbyVisionError
        check_frame_pixel_limit(context.width, context.height)
        is_probed = probe or context.codec.canonical_name not in HEADER_CODECS
        if is_probed and not (context.width and context.height and context.pix_fmt):
            raise InvalidVideoError("no frame of it can be decoded")
        yield stream
