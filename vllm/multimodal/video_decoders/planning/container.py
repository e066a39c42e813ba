# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Open a video file, and describe its video stream."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import av
import numpy as np
import numpy.typing as npt
from av.stream import Disposition

from vllm import envs
from vllm.multimodal.prepare.fit import Size
from vllm.multimodal.sources.byte_source import Content, as_file
from vllm.multimodal.sources.file_faults import why_not_media, why_unopenable
from vllm.multimodal.sources.mp4_boxes import has_encrypted_track, headers_of
from vllm.multimodal.sources.resync import resynced_packets

from ..base import check_frame_pixel_limit
from .rotation import stated_matrix
from .sequence_header import HLG, PQ, UNTAGGED
from .track_headers import (
    NO_MARGINS,
    Margins,
    stated_margins,
)

HEADER_CODECS = ("av1", "h264", "hevc", "vp9")
"""The codecs whose format `picture_format` reads without decoding."""
# FFmpeg's decoders for those. It opens no decoder that is missing from a whitelist.
_HEADER_DECODERS = {*HEADER_CODECS, "libaom-av1", "libdav1d", "libvpx-vp9"}
_OTHER_DECODERS = ",".join(av.codecs_available - _HEADER_DECODERS)
# A ratio this close to 1 only makes up for a size that was rounded to be even.
_SQUARE_ENOUGH = 0.02
_MAX_PIXEL_ASPECT = 8
_ENCRYPTED = "it is encrypted"


class InvalidVideoError(ValueError):
    def __init__(self, cause: str) -> None:
        super().__init__(f"Invalid or unsupported video file: {cause}.")


class IndexMismatchError(Exception):
    """The packets do not tell which pictures a decoder will give."""


class BrokenPacketError(IndexMismatchError):
    """A packet or the codec configuration cannot be parsed."""


@dataclass(frozen=True)
class Orientation:
    """Turns a stored picture upright: transpose first, then flip."""

    transpose: bool = False
    flip_x: bool = False
    flip_y: bool = False

    @classmethod
    def from_display_matrix(cls, matrix: bytes | None) -> "Orientation":
        """Take the nearest of the eight right-angled orientations."""
        if matrix is None or len(matrix) < 20:
            return cls()
        a, b, _, c, d = struct.unpack_from("=5i", matrix)
        return cls.nearest(a, b, c, d)

    @classmethod
    def nearest(cls, a: float, b: float, c: float, d: float) -> "Orientation":
        """The arguments are the 2x2 part of a display matrix, row by row."""
        if abs(b) > abs(a):
            return cls(True, c < 0, b < 0)
        return cls(False, a < 0, d < 0)

    def apply(self, picture: npt.NDArray[np.uint8]) -> npt.NDArray[np.uint8]:
        import cv2

        if self.transpose:
            picture = np.asarray(cv2.transpose(picture))
        if self.flip_x or self.flip_y:
            axes = -1 if self.flip_x and self.flip_y else int(self.flip_x)
            picture = np.asarray(cv2.flip(picture, axes))
        return picture


@dataclass(frozen=True)
class StreamFormat:
    """What a decoder must know of a stream. The integers are FFmpeg's enums."""

    container: str
    codec: str
    decoder: str
    width: int
    height: int
    pix_fmt: str
    colorspace: int
    color_range: int
    chroma_location: int
    is_interlaced: bool
    orientation: Orientation
    reorder_depth: int
    codec_tag: str
    bits_per_coded_sample: int
    level: int = 0
    stream_index: int = 0
    is_first_video: bool = True
    primaries: int = UNTAGGED
    transfer: int = UNTAGGED
    margins: Margins = NO_MARGINS
    """What the container crops from the decoded picture."""
    pixel_aspect: float | None = None
    """A pixel's width over its height, if it is stated."""

    @classmethod
    def of(cls, stream: Any, data: Content | None = None) -> "StreamFormat":
        """`data` is the file, for its crop and, with PyAV 18, its orientation."""
        context = stream.codec_context
        try:
            tag = context.codec_tag
        except UnicodeDecodeError:
            tag = "\0\0\0\0"
        return cls(
            container=stream.container.format.name.partition(",")[0],
            codec=context.codec.canonical_name,
            decoder=context.name,
            width=context.width,
            height=context.height,
            pix_fmt=context.pix_fmt,
            colorspace=context.colorspace,
            color_range=context.color_range,
            chroma_location=chroma_location(context),
            is_interlaced=context.field_order > 1,
            orientation=_orientation(stream, data),
            reorder_depth=context.reorder_depth,
            codec_tag=tag,
            bits_per_coded_sample=context.bits_per_coded_sample,
            level=context.level,
            stream_index=stream.index,
            is_first_video=stream.index == stream.container.streams.video[0].index,
            primaries=context.color_primaries,
            transfer=context.color_trc,
            margins=stated_margins(data, stream) if data else NO_MARGINS,
            pixel_aspect=float(stream.sample_aspect_ratio or 0) or None,
        )

    @property
    def is_hdr(self) -> bool:
        return self.transfer in (PQ, HLG)

    @property
    def window(self) -> tuple[int, int, int, int]:
        """The left edge, top edge, width and height of the part that is shown."""
        left, top, right, bottom = self.margins
        width, height = self.width - left - right, self.height - top - bottom
        is_sound = min(self.margins) >= 0 and min(width, height) > 0
        return (
            (left, top, width, height) if is_sound else (0, 0, self.width, self.height)
        )

    @property
    def turned_size(self) -> Size:
        """The size once it is cropped and upright, but not yet stretched."""
        *_, width, height = self.window
        return (width, height) if self.orientation.transpose else (height, width)

    @property
    def upright_size(self) -> Size:
        """The size that a player shows. Stored rows stretch to make pixels square."""
        *_, width, height = self.window
        aspect = self.pixel_aspect or 1
        is_credible = 1 / _MAX_PIXEL_ASPECT <= aspect <= _MAX_PIXEL_ASPECT
        if is_credible and abs(aspect - 1) > _SQUARE_ENOUGH:
            width = max(1, round(width * aspect))
        return (width, height) if self.orientation.transpose else (height, width)


# PyAV 19 needs Python 3.12. Its predecessor exposes less of a stream.
HAS_PYAV_19 = hasattr(av.VideoCodecContext, "coded_side_data")


def chroma_location(context: Any) -> int:
    if HAS_PYAV_19:
        return context.chroma_sample_location
    return int(context.codec.canonical_name in ("h264", "hevc"))  # Their default: left.


def _orientation(stream: Any, data: Content | None) -> Orientation:
    if HAS_PYAV_19:
        matrix = stream.codec_context.coded_side_data.get("display_matrix")
        return Orientation.from_display_matrix(matrix)
    if not stream.container.format.name.startswith(("mov", "matroska")):
        return Orientation()
    if data is None:
        raise TypeError("With PyAV 18, a stream's format needs the file's bytes.")
    if stated := stated_matrix(data, stream):
        return Orientation.nearest(*stated)
    return Orientation.from_display_matrix(_first_pictures_matrix(data))


def _first_pictures_matrix(data: Content) -> bytes | None:
    """FFmpeg copies the container's matrix to each picture."""
    with open_video(data) as fresh:
        fresh.codec_context.thread_count = 1
        fresh.codec_context.options = _quick_options()
        for packet in chain(islice(demux(fresh), 300), [None]):
            with suppress(av.FFmpegError):
                for frame in fresh.codec_context.decode(packet):
                    matrix = frame.side_data.get("DISPLAYMATRIX")
                    return None if matrix is None else bytes(matrix)
    return None


def decoder_options() -> dict[str, Any]:
    # Without this flag, FFmpeg crops less on the left than a header says.
    options = {"flags": "+unaligned"}
    # It must not allocate a picture over the limit, mid-clip either. It counts rows
    # with their padding.
    if (limit := envs.VLLM_MAX_IMAGE_PIXELS) > 0:
        options["max_pixels"] = str(min(2 * limit, 2**31 - 1))
    return options


def _quick_options() -> dict[str, Any]:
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
                file, "r", options=_quick_options(), container_options=options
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
