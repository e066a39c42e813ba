# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Decode audio with torchcodec, a block at a time and without the GIL.

Its `AudioDecoder` cannot be used: that stops by timestamps, which do not bound
memory, and gives up at the first bad packet. Its packet decoder has neither
fault, but a Python loop over it trades the GIL four times a packet. So the loop
runs in TorchScript, over the operators behind `Demuxer` and `AudioPacketDecoder`.
"""

import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import regex as re
import torch

from ..sources.demuxing import opened
from . import pyav
from .clock import BLOCK_DRIFT_SECONDS, Recording, StampedBlock, on_the_clock
from .downmix import Downmix
from .probe import as_file, streams_of
from .registry import AudioSource
from .source import (
    FFMPEG_SUFFIX,
    NO_STREAM,
    Encoded,
    UnreadableAudioError,
    cannot_open,
    check_damage,
    check_format,
    read_source,
)
from .waveform import AudioLimits, Samples, at_rate, gather

_MAX_VORBIS_PADDING = 8192
# Whatever the name, these make it take a file for a list of other files.
_REFERENCES = re.compile(
    rb"(?i)ffconcat|#extm3u|dash:profile|<compositionplaylist|# vobsub|^mlvi"
)


def _decode_block(
    demuxer: torch.Tensor,
    decoder: torch.Tensor,
    wanted: int,
    drift: float,
    draining: bool,
) -> tuple[list[tuple[torch.Tensor, int, float]], int, int, bool, bool]:
    """Decode about `wanted` samples.

    Returns:
        The runs of one format, with no gap over `drift` seconds, each with its rate
        and start; the packets read, and those that failed; whether the file has
        ended, and whether the decoder has too.

    """
    runs: list[tuple[torch.Tensor, int, float]] = []
    frames: list[torch.Tensor] = []
    run_rate, packets, failures, done = 0, 0, 0, False
    run_start, due = 0.0, 0.0
    while wanted > 0 and not done:
        frame, status, _pts, start, _duration, rate = (
            torch.ops.torchcodec_ns._blocks_audio_packet_decoder_receive_frame(decoder)
        )
        if status == 0:
            if len(frames) > 0 and (
                rate != run_rate
                or frame.size(0) != frames[0].size(0)
                or frame.dtype != frames[0].dtype
                or abs(start - due) > drift
            ):
                runs.append((torch.cat(frames, 1), run_rate, run_start))
                frames.clear()
            if len(frames) == 0:
                run_start, due = start, start
            due += frame.size(1) / max(rate, 1)
            frames.append(frame)
            run_rate = rate
            wanted -= max(frame.numel(), 256)  # A tensor has a cost of its own.
        elif draining:
            done = True
        else:
            packet, draining, _stream = (
                torch.ops.torchcodec_ns._blocks_demuxer_next_packet(demuxer)
            )
            if draining:
                torch.ops.torchcodec_ns._blocks_packet_decoder_send_eof(decoder)
            else:
                status = torch.ops.torchcodec_ns._blocks_packet_decoder_send_packet(
                    decoder, packet
                )
                packets += 1
                failures += int(status < 0)
    if len(frames) > 0:
        runs.append((torch.cat(frames, 1), run_rate, run_start))
    return runs, packets, failures, draining, done


@cache
def compiled_loop() -> Callable[..., Any]:
    """Raises ImportError if the installed torch and torchcodec cannot run it."""
    warnings.filterwarnings("ignore", r"`torch\.jit\.script` is", FutureWarning)
    try:
        from torchcodec.decoders import AudioPacketDecoder  # noqa: F401

        return torch.jit.script(_decode_block)
    except (ImportError, OSError, RuntimeError) as error:
        raise ImportError(
            "The torchcodec audio backend needs TorchScript and the packet "
            f"decoder of torchcodec 1.0: {error}"
        ) from error


def _chosen(demuxer: Any, encoded: Encoded) -> int:
    """Of several streams, torchcodec prefers another than the ffmpeg command does."""
    operators = torch.ops.torchcodec_ns
    if (
        len(operators._blocks_demuxer_get_audio_video_stream_indices(demuxer._handle))
        > 1
    ):
        with opened(as_file(encoded)) as container:
            if container is not None:
                if (audio := streams_of(container, encoded).audio) is None:
                    raise UnreadableAudioError(NO_STREAM)
                return int(audio.index)
    return int(demuxer.streams[0].index)


def _open(encoded: Encoded, files: ExitStack) -> Any:
    from torchcodec.decoders import Demuxer, get_container_metadata

    def source() -> Any:
        if isinstance(encoded, bytes) or (
            FFMPEG_SUFFIX.search(encoded)
            and not _REFERENCES.search(Path(encoded).read_bytes())
        ):
            return encoded
        return files.enter_context(open(encoded, "rb"))

    try:
        demuxer = Demuxer(source(), streams="audio")
        index = _chosen(demuxer, encoded)
        is_chosen = index == demuxer.streams[0].index
        return demuxer if is_chosen else Demuxer(source(), streams=index)
    except UnreadableAudioError:
        raise
    except (RuntimeError, ValueError):
        pass
    try:
        streams = get_container_metadata(source()).streams
    except (RuntimeError, ValueError):
        raise cannot_open(encoded) from None
    if any(stream.media_type == "audio" for stream in streams):
        raise cannot_open(encoded)
    raise UnreadableAudioError(NO_STREAM)


def _convert(converter: Any, data: torch.Tensor, rate: int) -> Samples:
    from torchcodec.decoders import RawAudioSamples

    raw = RawAudioSamples(
        data=data, sample_rate=rate, pts=0, pts_seconds=0.0, duration_seconds=0.0
    )
    return converter.convert(raw).data.numpy()


def _blocks(demuxer: Any, block_size: int) -> Iterator[StampedBlock]:
    from torchcodec.decoders import AudioConverter

    decoder = demuxer.streams[0].make_decoder()
    packets, failures, draining, done = 0, 0, False, False
    while not done:
        with torch.jit.optimized_execution(False):
            runs, read, failed, draining, done = compiled_loop()(
                demuxer._handle,
                decoder._handle,
                block_size,
                BLOCK_DRIFT_SECONDS,
                draining,
            )
        packets, failures = packets + read, failures + failed
        for data, rate, start in runs:
            if data.dtype == torch.float32:
                yield data.numpy(), rate, start
            else:
                yield _convert(AudioConverter(), data, rate), rate, start
    check_damage(packets, failures)


def _resample(pieces: Iterable[Samples], rate: int, target: int) -> Iterator[Samples]:
    from torchcodec.decoders import AudioConverter

    converter = AudioConverter(sample_rate=target)
    for piece in pieces:
        yield _convert(converter, torch.from_numpy(np.ascontiguousarray(piece)), rate)
    yield converter.drain().data.numpy()


def _without_vorbis_padding(audio: Samples, rate: int, header: Any) -> Samples:
    """FFmpeg 4 leaves the end of the last Vorbis block in."""
    from torchcodec import ffmpeg_major_version

    seconds = header.duration_seconds_from_header
    if ffmpeg_major_version < 5 and header.codec == "vorbis" and seconds:
        excess = audio.shape[-1] / rate - seconds
        if excess * header.sample_rate <= _MAX_VORBIS_PADDING:
            return audio[..., : round(seconds * rate)]
    return audio


def load(
    source: AudioSource, sr: float | None, mono: bool, limits: AudioLimits
) -> tuple[Samples, int]:
    compiled_loop()
    encoded, size = read_source(source), limits.block_size
    check_format(encoded)
    if (recording := Recording(encoded)).is_joined:
        # torchcodec does not tell which packet, and so which part, a sample is from.
        return pyav.load_recording(recording, sr, mono, limits)
    with ExitStack() as files:
        demuxer = _open(encoded, files)
        check_format(encoded, demuxer.streams[0].metadata.codec)
        try:
            blocks = on_the_clock(_blocks(demuxer, size), recording, size)
            blocks = at_rate(blocks, sr, _resample, size)
            audio, rate = gather(blocks, mono, limits, Downmix(encoded))
        except RuntimeError as error:
            # The message ends with the cause, after a place in torchcodec's source.
            cause = re.split(r"\.cpp:\d+, |\n", str(error).strip())[-1]
            fault = f"torchcodec cannot decode it ({cause})"
            raise UnreadableAudioError(fault) from None
        return _without_vorbis_padding(audio, rate, demuxer.streams[0].metadata), rate
