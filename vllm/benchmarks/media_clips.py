# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Synthetic clips for `vllm bench media`, made with PyAV's own encoders."""

from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import cycle
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.filter import Graph

_FPS = 30
_SECONDS = 10
TRACK = "aac_5min"


@dataclass(frozen=True)
class Recipe:
    size: tuple[int, int]
    encoder: str
    options: str
    repeats: int = 1


_HD = Recipe((1920, 1080), "libx264", "preset=veryfast crf=30 g=60")
RECIPES = {
    "1080p": _HD,
    "1080p_100s": replace(_HD, repeats=10),
    "1080p_gop250": replace(_HD, options="preset=superfast bf=3 crf=27 g=250"),
    "1080p_hevc": replace(
        _HD,
        encoder="libx265",
        options="preset=ultrafast crf=30 g=60 x265-params=log-level=none",
    ),
    "4k": Recipe((3840, 2160), "libx264", "preset=superfast crf=38 g=60"),
}


def mux_repeated(
    output: Any, stream: Any, packets: list[Any], frames: int, repeats: int
) -> None:
    """Make a long video of a short one's packets, which last one tick each."""
    for shift in range(0, frames * repeats, frames):
        for packet in packets:
            copy: Any = av.Packet(bytes(packet))
            copy.pts, copy.dts = packet.pts + shift, packet.dts + shift
            copy.duration, copy.time_base = 1, packet.time_base
            copy.is_keyframe, copy.stream = packet.is_keyframe, stream
            output.mux(copy)


def _write(recipe: Recipe, path: Path) -> None:
    width, height = recipe.size
    graph = Graph()
    graph.link_nodes(
        graph.add("testsrc2", f"size={width}x{height}:rate={_FPS}"),
        graph.add("format", "yuv420p"),
        graph.add("buffersink"),
    ).configure()
    options = dict(option.split("=", 1) for option in recipe.options.split())
    with av.open(path, "w", "mp4") as output:
        stream: Any = output.add_stream(recipe.encoder, _FPS, options)
        context = stream.codec_context
        context.width, context.height, context.pix_fmt = width, height, "yuv420p"
        context.thread_type = "FRAME"
        packets = []
        for _ in range(_FPS * _SECONDS):
            frame: Any = graph.pull()
            frame.pict_type = 0  # The source marks every frame as a keyframe.
            packets += stream.encode(frame)
        packets += stream.encode(None)
        mux_repeated(output, stream, packets, _FPS * _SECONDS, recipe.repeats)


def _write_track(path: Path) -> None:
    """Five minutes of stereo AAC at 44.1 kHz: half a minute of noise, repeated."""
    rate, length = 44100, 1024
    random = np.random.default_rng(0)
    with av.open(path, "w", "ipod") as output:
        stream: Any = output.add_stream("aac", rate, {"aac_coder": "fast"})
        stream.bit_rate = 128_000
        packets = []
        for _ in range(30 * rate // length):
            noise = random.uniform(-0.2, 0.2, (2, length)).astype(np.float32)
            frame = av.AudioFrame.from_ndarray(noise, "fltp", "stereo")
            frame.sample_rate = rate
            packets += stream.encode(frame)
        for number, packet in zip(range(300 * rate // length), cycle(packets)):
            copy: Any = av.Packet(bytes(packet))
            copy.pts = copy.dts = number * length
            copy.duration, copy.time_base = length, Fraction(1, rate)
            copy.stream = stream
            output.mux(copy)


def generate_clip(name: str, folder: Path) -> Path:
    """The clip `name` in `folder`, written only if it is not there."""
    path = folder / f"{name}.{'m4a' if name == TRACK else 'mp4'}"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(".partial")
        if name == TRACK:
            _write_track(partial)
        else:
            _write(RECIPES[name], partial)
        partial.rename(path)
    return path
