# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Decode a stretch's frames, and encode them as H.264 that looks the same."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from fractions import Fraction
from itertools import chain
from typing import Any

import av
from av.filter import Graph
from av.video.reformatter import Colorspace, VideoReformatter

from vllm.multimodal.prepare.colour_tags import (
    FULL_RANGE,
    LIMITED_RANGE,
    RGB,
    UNTAGGED,
)
from vllm.multimodal.prepare.stream_format import NO_MARGINS, StreamFormat
from vllm.multimodal.video_decoders.errors import IndexMismatchError, InvalidVideoError
from vllm.multimodal.video_decoders.planning.index import VideoIndex
from vllm.multimodal.video_decoders.planning.packet_store import PacketStore
from vllm.multimodal.video_decoders.planning.plan import Run, plan_runs
from vllm.multimodal.video_decoders.pyav import create_decoder, to_packet

from .mp4 import Track
from .stretch import Stretch

_X264 = {"preset": "veryfast", "crf": "16"}
_BT601 = 6


def _pictures_of(index: VideoIndex, run: Run, threads: int) -> Iterator[Any]:
    bitstream = index.bitstream
    headers = bitstream.headers_before(run.packets[0])
    # Unparsed packets were planned on the container's word, which may be false.
    doubts_entry = not bitstream.is_parsed and run.packets[0] > 0
    stored = PacketStore(index, run.packets).read(run.packets)
    try:
        decoder = create_decoder(index, threads)
        for label, data in chain(zip(run.labels, stored), [(None, None)]):
            packet = None
            if data is not None:
                packet, headers = to_packet(headers + bitstream.payload(data)), b""
                packet.pts, packet.is_keyframe = label, label == run.labels[0]
            for frame in decoder.decode(packet):
                if doubts_entry and frame.pts == run.labels[0] and not frame.key_frame:
                    raise IndexMismatchError("its keyframes are marked wrongly")
                yield frame.pts, frame
    except av.FFmpegError:
        raise IndexMismatchError("a packet cannot be decoded") from None


def planned_pictures(index: VideoIndex, frames: range, threads: int) -> Iterator[Any]:
    """The frames in order. Raises `IndexMismatchError` if the index was wrong."""
    due = iter(frames)
    for run in sorted(plan_runs(index, frames), key=lambda r: min(r.wanted.values())):
        for number, picture in run.pick(_pictures_of(index, run, threads)):
            if number != next(due):
                raise IndexMismatchError("its groups of pictures overlap")
            yield picture


def _pixel_format(source: av.VideoFormat, width: int, height: int) -> str:
    """The nearest that H.264 has. Its subsampled ones need even sizes."""
    is_narrow = source.chroma_width(64) < 64 and width % 2 == 0
    is_low = source.chroma_height(64) < 64 and height % 2 == 0
    chroma = "420" if is_narrow and is_low else "422" if is_narrow else "444"
    is_deep = source.components[0].bits > 8
    return f"yuv{chroma}p{'10le' if is_deep else ''}"


def _is_rgb(picture: Any) -> bool:
    layout = picture.format
    return bool(layout.is_rgb or layout.has_palette or picture.colorspace == RGB)


def _stored_format(format_: StreamFormat, first: Any) -> StreamFormat:
    """How the clip stores the pictures. Their own tags overrule the stream's."""
    *_, width, height = format_.window
    is_full = first.color_range == FULL_RANGE or first.format.name.startswith("yuvj")
    tags = {"primaries": first.color_primaries, "transfer": first.color_trc}
    return replace(
        format_,
        pix_fmt=_pixel_format(first.format, width, height),
        colorspace=_BT601 if _is_rgb(first) else first.colorspace,
        color_range=FULL_RANGE if is_full and not _is_rgb(first) else LIMITED_RANGE,
        **{name: tag for name, tag in tags.items() if tag != UNTAGGED},
    )


def _converted(pictures: Iterable[Any], stored: StreamFormat) -> Iterator[Any]:
    """A picture of another size is scaled to the first's, as the model saw it."""
    reformatter = VideoReformatter()
    for picture in pictures:
        is_full = picture.color_range == FULL_RANGE or "yuvj" in picture.format.name
        yield reformatter.reformat(
            picture,
            stored.width,
            stored.height,
            stored.pix_fmt,
            src_color_range=FULL_RANGE if is_full else LIMITED_RANGE,
            dst_color_range=stored.color_range,
            dst_colorspace=Colorspace.ITU601 if _is_rgb(picture) else None,
            interpolation="BICUBIC",
            threads=1,
        )


def _cropped(pictures: Iterator[Any], stored: StreamFormat) -> Iterator[Any]:
    left, top, width, height = stored.window
    graph = Graph()
    graph.threads = 1
    graph.link_nodes(
        graph.add_buffer(
            width=stored.width,
            height=stored.height,
            format=av.VideoFormat(stored.pix_fmt),
            time_base=Fraction(1),
        ),
        graph.add("crop", f"{width}:{height}:{left}:{top}:exact=1"),
        graph.add("buffersink"),
    ).configure()
    for picture in pictures:
        graph.push(picture)
        yield graph.pull()


def _display_matrix(format_: StreamFormat) -> list[int]:
    turn = format_.orientation
    x, y = (-(1 << 16) if flips else 1 << 16 for flips in (turn.flip_x, turn.flip_y))
    a, b, c, d = (0, y, x, 0) if turn.transpose else (x, 0, 0, y)
    return [a, b, 0, c, d, 0, 0, 0, 1 << 30]


def _packets(stream: Any, pictures: Iterable[Any], stretch: Stretch) -> Iterator[Any]:
    stamps, count = stretch.stamps.tolist(), 0
    durations = {at: following - at for at, following in zip(stamps, stamps[1:])}
    for count, picture in enumerate(chain(pictures, [None])):
        if picture is not None:
            picture.pts, picture.time_base = stamps[count], stretch.tick
            picture.pict_type = av.video.frame.PictureType.NONE
        for packet in stream.encode(picture):
            packet.duration = durations[packet.pts]
            yield packet
    if count != len(stretch.frames):
        raise InvalidVideoError("it decodes differently each time")


def encoded_frames(
    pictures: Iterator[Any],
    format_: StreamFormat,
    stretch: Stretch,
    threads: int,
    output: Any,
) -> Track:
    first = next(pictures)
    stored = _stored_format(format_, first)
    pictures = _converted(chain([first], pictures), stored)
    if stored.margins != NO_MARGINS:
        pictures = _cropped(pictures, stored)
    *_, width, height = stored.window
    options = dict(_X264, chroma_sample_location=str(stored.chroma_location))
    if first.interlaced_frame and height % 4 == 0:
        options["flags"] = "+ildct"
    stream = output.add_stream("libx264", stretch.rate, options, time_base=stretch.tick)
    context = stream.codec_context
    context.width, context.height, context.pix_fmt = width, height, stored.pix_fmt
    context.colorspace, context.color_range = stored.colorspace, stored.color_range
    context.color_primaries, context.color_trc = stored.primaries, stored.transfer
    context.thread_type, context.thread_count = "FRAME", threads
    if stored.pixel_aspect:
        aspect = Fraction(stored.pixel_aspect).limit_denominator(4096)
        context.sample_aspect_ratio = aspect
    stream.set_display_matrix(_display_matrix(stored))
    seconds = int(stretch.stamps[-1]) * stretch.tick
    return Track(stream, _packets(stream, pictures, stretch), seconds)
