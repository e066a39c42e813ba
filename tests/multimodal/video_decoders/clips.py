# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Clips made on the spot, and the pictures that a plain, full decode gives."""

import io
import os
import struct
from contextlib import ExitStack, contextmanager, suppress
from functools import cache

import av
import numpy as np
import pybase64 as base64
import torch

from vllm.multimodal.video import VideoBackend

X265 = "log-level=none:pools=none:frame-threads=1:scenecut=0:"
ENCODERS = {
    "h264": "libx264",
    "hevc": "libx265",
    "vp8": "libvpx",
    "vp9": "libvpx-vp9",
    "av1": "libsvtav1",
}


def picture(number, width, height):
    """Textured, moving and unlike every other, so a wrong reference shows."""
    y, x = np.mgrid[:height, :width]
    waves = [
        np.sin((x + 3 * number) / k) * np.cos((y - number) / k) for k in (5, 9, 23)
    ]
    rgb = (np.stack(waves, -1) * 110 + 128).astype(np.uint8)
    rgb[:16, : 2 * number + 2] = 255
    return rgb


@contextmanager
def keeping_the_scheduler():
    """As root, SVT-AV1 makes its caller a real-time thread, which starves others."""
    policy, priority = os.sched_getscheduler(0), os.sched_getparam(0)
    try:
        yield
    finally:
        os.sched_setscheduler(0, policy, priority)


@cache
@keeping_the_scheduler()
def encode(
    codec="h264",
    container="mp4",
    frames=40,
    size=(192, 160),
    pix_fmt="yuv420p",
    times=None,
    matrix=None,
    passes=1,
    blank=False,
    rate=25,
    **options,
):
    """`times` are milliseconds. `params` goes to x264 or x265, the rest to FFmpeg."""
    params = options.pop("params", "")
    if codec == "h264":
        options["x264-params"] = f"scenecut=0:b-adapt=0:threads=1:{params}"
    elif codec == "hevc":
        options |= {"x265-params": f"{X265}b-adapt=0:{params}", "preset": "veryfast"}
    elif codec in ("vp8", "vp9"):
        options = {"cpu-used": 5, "b": 300_000, **options}
    muxing = {"movflags": options.pop("movflags")} if "movflags" in options else {}
    count, statistics = len(times) if times else frames, None
    for _ in range(passes):
        file = io.BytesIO()
        with av.open(file, "w", container, container_options=muxing) as output:
            stream = output.add_stream(
                ENCODERS.get(codec, codec),
                rate,
                {key.replace("__", "-"): str(value) for key, value in options.items()},
            )
            context = stream.codec_context
            context.width, context.height = size
            context.pix_fmt = pix_fmt
            if passes == 2:
                context.options["flags"] = "+pass2" if statistics else "+pass1"
                context.stats_in = statistics
            if times:
                context.time_base = av.AVRational(1, 1000)
            if matrix:
                a, b, c, d = (value << 16 for value in matrix)
                stream.set_display_matrix([a, b, 0, c, d, 0, 0, 0, 1 << 30])
            for number in range(count):
                shape = (size[1], size[0], 3)
                rgb = np.zeros(shape, np.uint8) if blank else picture(number, *size)
                frame = av.VideoFrame.from_ndarray(rgb, "rgb24")
                frame.pts = times[number] if times else number
                output.mux(stream.encode(frame))
            for packet in stream.encode(None):
                if codec == "hevc" and count < 3:
                    # Until its third frame, x265's decode times are uninitialized.
                    packet.dts = packet.pts
                output.mux(packet)
            statistics = context.stats_out if passes == 2 else None
    return file.getvalue()


def remux(data, container, skip_packets=0, hide_frames=0, restamp=False):
    """Copy packets. In MP4, `hide_frames` writes an edit list, as a trim does."""
    file = io.BytesIO()
    with av.open(io.BytesIO(data)) as source, av.open(file, "w", container) as output:
        stream = output.add_stream_from_template(source.streams.video[0], opaque=True)
        packets = [packet for packet in source.demux(video=0) if packet.size]
        stamps = sorted(packet.pts for packet in packets)
        shift = stamps[hide_frames]
        for packet, stamp in list(zip(packets, stamps))[skip_packets:]:
            if restamp:
                packet.pts = packet.dts = stamp
            elif hide_frames:
                packet.pts, packet.dts = packet.pts - shift, packet.dts - shift
            packet.stream = stream
            output.mux(packet)
    return file.getvalue()


def side_by_side(container, clips, defaults):
    """One file with a stream for each clip. `defaults` are the ones marked as such."""
    file = io.BytesIO()
    with ExitStack() as stack:
        output = stack.enter_context(av.open(file, "w", container))
        sources = [stack.enter_context(av.open(io.BytesIO(clip))) for clip in clips]
        for number, source in enumerate(sources):
            stream = output.add_stream_from_template(source.streams[0], opaque=True)
            stream.disposition = int(number in defaults)
        for source, stream in zip(sources, output.streams):
            for packet in source.demux():
                if packet.size:
                    packet.stream = stream
                    output.mux(packet)
    return file.getvalue()


def split_superframes(data):
    """VP9 as IVF with one frame to a packet. FFmpeg's muxers would join them again."""
    with av.open(io.BytesIO(data)) as source:
        stream = source.streams.video[0]
        split = av.BitStreamFilterContext("vp9_superframe_split", stream)
        packets = (packet for packet in source.demux(stream) if packet.size)
        frames = [bytes(part) for packet in packets for part in split.filter(packet)]
    head = struct.pack("<4s2H4s2H4I", b"DKIF", 0, 32, b"VP90", 192, 160, 25, 1, 0, 0)
    return head + b"".join(
        struct.pack("<IQ", len(frame), n) + frame for n, frame in enumerate(frames)
    )


def decode_all(data):
    frames = []
    with av.open(io.BytesIO(data)) as container:
        for packet in container.demux(video=0):
            # A stream that was joined late starts with packets of no use.
            with suppress(av.InvalidDataError):
                frames += [
                    frame.to_ndarray(format="bgr24", interpolation="BICUBIC", threads=1)
                    for frame in packet.decode()
                ]
    return np.stack(frames)[..., ::-1]


def load(data, wanted, **options):
    """Load exactly the frames numbered `wanted`."""

    class Chosen(VideoBackend):
        @classmethod
        def compute_frames_index_to_sample(cls, source, target, **kwargs):
            return list(wanted)

    frames, metadata = Chosen.load_bytes(data, **options)
    return torch.as_tensor(frames).cpu().numpy(), metadata


def assert_close(actual, expected):
    """The bound that the GPU path keeps against the CPU's."""
    assert actual.shape == expected.shape
    error = np.abs(actual.astype(np.int16) - expected)
    assert error.mean() <= 0.5
    assert np.percentile(error, 99) <= 2


def data_url(data):
    return f"data:video/mp4;base64,{base64.b64encode(data).decode()}"
