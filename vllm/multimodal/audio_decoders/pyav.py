# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Decode audio with PyAV, a block at a time and without the GIL.

A Python loop over packets trades the GIL several times for each, and threads
then run slower than one alone. FFmpeg's `amovie` filter runs that loop in C. It
stops at a bad packet or a change of format; such a file takes the Python loop.
"""

import io
import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain, groupby
from typing import IO, Any

import numpy as np

from vllm.utils.import_utils import PlaceholderModule

from .source import (
    NO_STREAM,
    AudioSource,
    Encoded,
    UnreadableAudioError,
    cannot_open,
    check_damage,
    read_source,
)
from .waveform import AudioLimits, Block, Samples, at_rate, gather

try:
    import av
except ImportError:
    av = PlaceholderModule("av")  # type: ignore[assignment]


@contextmanager
def _open(encoded: Encoded) -> Iterator[Any]:
    options: dict[str, Any] = {"container_options": {"protocol_whitelist": "none"}}
    if int(av.__version__.partition(".")[0]) < 19:
        options["metadata_errors"] = "ignore"  # Else a tag must be UTF-8.
    with ExitStack() as stack:
        try:
            file = (
                io.BytesIO(encoded)
                if isinstance(encoded, bytes)
                else stack.enter_context(open(encoded, "rb"))
            )
            container = stack.enter_context(av.open(file, "r", **options))
        except (av.FFmpegError, OSError, ValueError):
            raise cannot_open(encoded) from None
        if not container.streams.audio:
            raise UnreadableAudioError(NO_STREAM)
        stream: Any = container.streams.best("audio") or container.streams.audio[0]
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


def _blocks_by_filter(
    encoded: Encoded, stream: Any, block_size: int
) -> Iterator[Block]:
    from av.filter import Graph

    length = block_size // max(stream.codec_context.channels, 1) + 1
    with _as_file(encoded) as file:
        graph = Graph()
        graph.threads = 1
        graph.link_nodes(
            graph.add(
                "amovie",
                filename="fd:",
                format_name=stream.container.format.name.partition(",")[0],
                format_opts=f"fd={file.fileno()}:protocol_whitelist=fd",
                streams=str(stream.index),
                dec_threads="1",
            ),
            graph.add("asetnsamples", nb_out_samples=str(length), pad="0"),
            graph.add("aformat", sample_fmts="flt"),
            graph.add("abuffersink"),
        ).configure()
        with suppress(av.EOFError):
            while True:
                frame: Any = graph.pull()
                yield _samples(frame), frame.sample_rate


def _frames(stream: Any) -> Iterator[Any]:
    def demux() -> Iterator[Any]:
        with suppress(av.FFmpegError, IndexError):  # The file ends at the damage.
            yield from (p for p in stream.container.demux(stream) if p.size)

    packets = failures = 0
    for packet in chain(demux(), [None]):
        packets += packet is not None
        try:
            yield from stream.codec_context.decode(packet)
        except av.FFmpegError:
            failures += packet is not None
    check_damage(packets, failures)


def _blocks_by_packet(stream: Any) -> Iterator[Block]:
    for _, run in groupby(
        _frames(stream), lambda f: (f.format.name, f.layout.name, f.sample_rate)
    ):
        converter = av.AudioResampler(format="flt")
        for frame in chain(run, [None]):
            for converted in converter.resample(frame):
                yield _samples(converted), converted.sample_rate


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
    source: AudioSource, sr: float | None, mono: bool, limits: AudioLimits
) -> tuple[Samples, int]:
    encoded, size = read_source(source), limits.block_size

    def join(blocks: Iterable[Block]) -> tuple[Samples, int]:
        return gather(at_rate(blocks, sr, resample, size), mono, limits)

    with _open(encoded) as stream:
        with suppress(av.FFmpegError, OSError, UnreadableAudioError):
            return join(_blocks_by_filter(encoded, stream, size))
        try:
            return join(_blocks_by_packet(stream))
        except av.FFmpegError as error:
            raise UnreadableAudioError(f"PyAV cannot decode it ({error})") from None
