# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Describe an open video stream by what its container states."""

from contextlib import suppress
from itertools import chain, islice
from typing import Any

import av

from vllm.multimodal.prepare.stream_format import NO_MARGINS, Orientation, StreamFormat
from vllm.multimodal.sources.byte_source import Content
from vllm.multimodal.sources.demuxing import demux

from .opening import open_video, quick_options
from .rotation import stated_matrix
from .track_headers import stated_margins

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
    return Orientation.from_display_matrix(_first_pictures_matrix(data, stream.index))


def _first_pictures_matrix(data: Content, number: int) -> bytes | None:
    """FFmpeg copies the container's matrix to each picture."""
    with open_video(data, tracks=(str(number),)) as fresh:
        fresh.codec_context.thread_count = 1
        fresh.codec_context.options = quick_options()
        for packet in chain(islice(demux(fresh), 300), [None]):
            with suppress(av.FFmpegError):
                for frame in fresh.codec_context.decode(packet):
                    matrix = frame.side_data.get("DISPLAYMATRIX")
                    return None if matrix is None else bytes(matrix)
    return None


def format_of(stream: Any, data: Content | None = None) -> StreamFormat:
    """Describe an open stream. `data` is its file, for the crop and the turn."""
    context = stream.codec_context
    try:
        tag = context.codec_tag
    except UnicodeDecodeError:
        tag = "\0\0\0\0"
    return StreamFormat(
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
