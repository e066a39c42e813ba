# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Decode audio with PyAV, a block at a time and without the GIL.

A Python loop over packets trades the GIL several times for each, and threads
then run slower than one alone. FFmpeg's `amovie` filter runs that loop in C. It
stops at a bad packet, long damage or a change of format, and hides a gap inside a
block; such a file takes the Python loop.
"""

import math
import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain, dropwhile, groupby
from typing import IO, Any

import numpy as np

from ..sources.byte_source import Content
from ..sources.clock import restamped
from ..sources.demuxing import RESYNCING_FORMATS, demux, opened
from .clock import BLOCK_DRIFT_SECONDS, Recording, StampedBlock, on_the_clock
from .downmix import Downmix
from .probe import as_file, av, streams_of
from .registry import AudioSource
from .source import (
    NO_STREAM,
    Encoded,
    UnreadableAudioError,
    cannot_open,
    check_damage,
    check_format,
    read_source,
)
from .waveform import AudioLimits, Samples, at_rate, gather

# For `aselect`: the first frame that is out of its place goes to output 2, and all
# others to output 1. Variable 0 counts the samples, and 1 the frames out of place.
_FIND_GAP = (
    f"st(2, gt(abs(t - start_t - ld(0) / sample_rate), {BLOCK_DRIFT_SECONDS}));"
    "st(0, ld(0) + samples_n);"
    "1 + ld(2) * eq(st(1, ld(1) + ld(2)), 1)"
)
_END_SLACK_SECONDS = 0.5


@contextmanager
def open_audio(encoded: Content | str, tracks: tuple[str, ...] = ()) -> Iterator[Any]:
    with opened(as_file(encoded)) as container:
        if container is None:
            raise cannot_open(encoded)
        if (stream := streams_of(container, encoded, tracks).audio) is None:
            raise UnreadableAudioError(NO_STREAM)
        if stream.codec_context is None:
            raise UnreadableAudioError("there is no decoder for its codec")
        yield stream


@contextmanager
def _as_file(encoded: Encoded) -> Iterator[IO[bytes]]:
    if isinstance(encoded, str):
        with open(encoded, "rb") as named:
            yield named
        return
    with (
        open(os.memfd_create("audio"), "w+b")
        if hasattr(os, "memfd_create")
        else tempfile.TemporaryFile()
    ) as file:
        file.write(encoded)
        file.seek(0)
        yield file


def _samples(frame: Any) -> Samples:
    """The samples of an interleaved float frame."""
    return frame.to_ndarray().reshape(frame.samples, -1).T


def _goes_on_after(stream: Any, time: float) -> bool:
    """The filter takes a failed search for the next packet for the file's end."""
    if stream.container.format.name not in RESYNCING_FORMATS:
        return False
    end = ((stream.start_time or 0) + (stream.duration or 0)) * stream.time_base
    return bool(end > time + _END_SLACK_SECONDS)


def _blocks_by_filter(
    encoded: Encoded, stream: Any, block_size: int
) -> Iterator[StampedBlock]:
    from av.filter import Graph

    length = block_size // max(stream.codec_context.channels, 1) + 1
    with _as_file(encoded) as file:
        graph = Graph()
        graph.threads = 1
        select = graph.add("aselect", expr=_FIND_GAP, outputs="2")
        blocks, gaps = graph.add("abuffersink"), graph.add("abuffersink")
        select.link_to(gaps, 1)
        graph.link_nodes(
            graph.add(
                "amovie",
                filename="fd:",
                format_name=stream.container.format.name.partition(",")[0],
                format_opts=f"fd={file.fileno()}:protocol_whitelist=fd",
                streams=str(stream.index),
                dec_threads="1",
            ),
            select,
            graph.add("asetnsamples", nb_out_samples=str(length), pad="0"),
            graph.add("aformat", sample_fmts="flt"),
            blocks,
        ).configure()
        end = 0.0
        with suppress(av.EOFError):
            while True:
                frame: Any = blocks.pull()
                stamp = math.nan if frame.time is None else frame.time
                end = stamp + frame.samples / frame.sample_rate
                yield _samples(frame), frame.sample_rate, stamp
        if _goes_on_after(stream, end):
            raise UnreadableAudioError("it goes on behind damage")
        with suppress(av.EOFError):
            gaps.pull()
            raise UnreadableAudioError("it has a gap")


def _frames(stream: Any, demuxed: Iterable[Any]) -> Iterator[Any]:
    packets = failures = 0
    for packet in chain(demuxed, [None]):
        packets += packet is not None
        try:
            yield from stream.codec_context.decode(packet)
        except av.FFmpegError:
            failures += packet is not None
    check_damage(packets, failures)


def blocks_by_packet(
    stream: Any, packets: Iterable[Any] | None = None
) -> Iterator[StampedBlock]:
    tick = float(stream.time_base or math.nan)
    frames = _frames(stream, demux(stream) if packets is None else packets)
    for _, run in groupby(
        frames, lambda f: (f.format.name, f.layout.name, f.sample_rate)
    ):
        converter = av.AudioResampler(format="flt")
        for frame in chain(run, [None]):
            stamp = math.nan if frame is None or frame.pts is None else frame.pts * tick
            for converted in converter.resample(frame):
                yield _samples(converted), converted.sample_rate, stamp


def blocks_by_clock(
    recording: Recording, start: float = -math.inf
) -> Iterator[StampedBlock]:
    """The blocks of all parts, on the recording's clock, from the time `start`."""
    assert recording.clock is not None
    parts = [part for part in recording.clock.parts if part.audio.size]
    if not parts:
        with open_audio(recording.encoded, recording.tracks):  # It may name the cause.
            raise UnreadableAudioError("it holds no audio samples")
    for part in parts:
        with open_audio(recording.content_of(part), recording.tracks) as stream:
            first = start / float(stream.time_base)
            packets = restamped(stream, part.audio)
            wanted = dropwhile(lambda p: (p.pts or 0) < first, packets)  # noqa: B023
            yield from blocks_by_packet(stream, wanted)


def resample(pieces: Iterable[Samples], rate: int, target: int) -> Iterator[Samples]:
    resampler = av.AudioResampler(format="flt", rate=target)
    for piece in pieces:
        frame = av.AudioFrame.from_ndarray(
            np.ascontiguousarray(piece.T).reshape(1, -1),
            format="flt",
            layout=f"{len(piece)} channels",
        )
        frame.sample_rate = rate
        yield from map(_samples, resampler.resample(frame))
    yield from map(_samples, resampler.resample(None))


def load(
    source: AudioSource,
    sr: float | None,
    mono: bool,
    limits: AudioLimits,
    tracks: tuple[str, ...] = (),
) -> tuple[Samples, int]:
    check_format(encoded := read_source(source))
    return load_recording(Recording(encoded, tracks), sr, mono, limits)


def load_recording(
    recording: Recording, sr: float | None, mono: bool, limits: AudioLimits
) -> tuple[Samples, int]:
    encoded, tracks, size = recording.encoded, recording.tracks, limits.block_size
    assert isinstance(encoded, bytes | str)

    def join(stamped: Iterable[StampedBlock]) -> tuple[Samples, int]:
        blocks = at_rate(on_the_clock(stamped, recording, size), sr, resample, size)
        return gather(blocks, mono, limits, Downmix(recording.first_with_sound, tracks))

    try:
        if recording.is_joined:
            return join(blocks_by_clock(recording))
        with open_audio(encoded, tracks) as stream:
            with suppress(av.FFmpegError, OSError, UnreadableAudioError):
                return join(_blocks_by_filter(encoded, stream, size))
            return join(blocks_by_packet(stream))
    except av.FFmpegError as error:
        raise UnreadableAudioError(f"PyAV cannot decode it ({error})") from None
