# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A clip's sound, on the clock that the recording's sound shares with its pictures.

Packets are copied if they follow each other without a gap. An edit list then cuts
them to the sample. Any other sound is decoded as it is for a model, and encoded,
without loss if it had none.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from itertools import chain, takewhile
from typing import Any

import av
import numpy as np

from vllm.multimodal.audio_decoders.clock import Recording
from vllm.multimodal.audio_decoders.excerpt import load_excerpt
from vllm.multimodal.audio_decoders.probe import as_file, streams_of
from vllm.multimodal.audio_decoders.source import UnreadableAudioError
from vllm.multimodal.audio_decoders.waveform import AudioLimits, Samples
from vllm.multimodal.sources.byte_source import ByteSource
from vllm.multimodal.sources.demuxing import demux, format_name, opened
from vllm.multimodal.video_decoders.pyav import to_packet
from vllm.utils.media_fragments import TimeRange, TimeRangeError

from .mp4 import Track, TrackMaker

# How many earlier packets a decoder needs before its samples are right.
_LEADS = {"aac": 2, "ac3": 1, "eac3": 1, "mp2": 2, "mp3": 10}
_SEEKABLE = ("flv", "matroska", "mov", "mpegts")
_SEEK_LEAD_SECONDS = 1.0
_MOST_DRIFT_SECONDS = 0.01
# So much is decoded at a time.
_WINDOW_SECONDS = 300
_AAC = {"aac_coder": "fast", "aac_pns": "0"}
_BITS_PER_CHANNEL = 96_000
_LAYOUTS = ("mono", "stereo", "3.0", "4.0", "5.0", "5.1", "6.1", "7.1")


@dataclass(frozen=True)
class Soundtrack:
    """What all the clips of a recording need to know of its sound."""

    rate: int
    channels: int
    is_lossless: bool
    zero: float | None
    """The timestamp of the first picture. None if the timestamps jump."""

    @classmethod
    def of(cls, source: ByteSource, tracks: tuple[str, ...]) -> "Soundtrack | None":
        recording = Recording(source, tracks)
        part = recording.first_with_sound
        with opened(as_file(part)) as container:
            if not (stream := container and streams_of(container, part, tracks).audio):
                return None
            if (codec := stream.codec_context) is None:
                raise UnreadableAudioError("there is no decoder for its codec")
            # MPEG-TS may list a stream that it never sends.
            if not (codec.sample_rate and codec.channels):
                return None
            is_plain = recording.has_pictures and not recording.is_joined
            zero = recording.first_picture if is_plain else None
            is_lossless = codec.codec.lossless and not codec.codec.lossy
            return cls(codec.sample_rate, codec.channels, is_lossless, zero)


def _stored(stream: Any, begin: float, end: float, lead: int) -> list[Any]:
    """The packets between two timestamps, and `lead` earlier ones."""
    tick = float(stream.time_base)
    if begin - _SEEK_LEAD_SECONDS > (stream.start_time or 0) * tick:
        # By the pictures, which alone have cues in Matroska.
        stream.container.seek(int((begin - _SEEK_LEAD_SECONDS) * av.time_base))
    packets = list(takewhile(lambda p: (p.pts or 0) * tick < end, demux(stream)))
    begun = sum((packet.pts or 0) * tick <= begin for packet in packets)
    return packets[max(0, begun - 1 - lead) :]


def _settings(packet: Any) -> object:
    """The profile, rate and channels in an ADTS header (ISO 14496-3, 1.A.2.2)."""
    head = int.from_bytes(memoryview(packet)[:4])
    return head >> 6 if head >> 20 == 0xFFF and head >> 17 & 3 == 0 else None


def _length(codec: Any) -> int:
    """The samples in a packet. FFmpeg does not state those of AC-3."""
    return int(codec.frame_size or 1536)


def _first_sample(stream: Any, packets: list[Any], begin: float) -> int | None:
    """Where the packets begin in the clip. None if they do not simply follow on."""
    codec = stream.codec_context
    if not packets or len(set(map(_settings, packets))) > 1:
        return None
    if any(
        p.pts is None or p.is_corrupt or p.has_sidedata("new_extradata")
        for p in packets
    ):
        return None
    times = np.array([p.pts for p in packets]) * float(stream.time_base) - begin
    starts = times - np.arange(len(packets)) * _length(codec) / codec.sample_rate
    is_hidden = np.array([packet.is_discard for packet in packets]) & (times >= 0)
    if np.ptp(starts) > _MOST_DRIFT_SECONDS or is_hidden.any():
        return None
    # Each timestamp may be rounded, and their mean is nearer to the truth.
    first = round(starts.mean() * codec.sample_rate)
    return first if first <= 0 < first + len(packets) * _length(codec) else None


def _copied(
    template: Any, stored: list[Any], first: int, seconds: float, output: Any
) -> Track:
    stream = output.add_stream_from_template(template, opaque=True)
    stream.metadata.clear()
    stream.time_base = tick = Fraction(1, template.codec_context.sample_rate)
    size = _length(template.codec_context)

    def packets() -> Iterator[Any]:
        for number, data in enumerate(stored):
            packet = to_packet(bytes(data))
            packet.pts = packet.dts = first + number * size
            packet.duration, packet.time_base, packet.is_keyframe = size, tick, True
            if packet.pts < seconds / tick - 0.5:
                yield packet

    return Track(stream, packets(), seconds)


def copy_of(stream: Any, sound: Soundtrack, wanted: TimeRange) -> TrackMaker | None:
    """None if a copy would not be exact. `stream` must stay open for the maker."""
    lead = _LEADS.get(stream.codec_context.codec.canonical_name)
    if not lead or sound.zero is None or format_name(stream.container) not in _SEEKABLE:
        return None
    begin, end = sound.zero + wanted.start, sound.zero + wanted.end
    with suppress(av.FFmpegError):
        packets = _stored(stream, begin, end, lead)
        if (first := _first_sample(stream, packets, begin)) is not None:
            return partial(_copied, stream, packets, first, wanted.end - wanted.start)
    return None


def _windows(
    source: ByteSource, tracks: tuple[str, ...], wanted: TimeRange, rate: int
) -> Iterator[Samples]:
    """The samples, for as long as there are any."""
    start = wanted.start
    while start < wanted.end:
        window = TimeRange(start, min(start + _WINDOW_SECONDS, wanted.end))
        load = partial(load_excerpt, source, window, rate, tracks=tracks)
        try:
            try:
                samples, _ = load(mono=False, limits=AudioLimits())
            except UnreadableAudioError:  # Its channels may change.
                samples, _ = load(mono=True, limits=AudioLimits())
        except TimeRangeError:
            return
        yield (samples := np.atleast_2d(samples))
        if samples.shape[1] < (_WINDOW_SECONDS - 1) * rate:
            return
        start += samples.shape[1] / rate


def _encoded(
    windows: Iterator[Samples],
    sound: Soundtrack,
    rate: int,
    seconds: float,
    output: Any,
) -> Track:
    # Both codecs have one layout for each number of channels. Of more, it gets a mix.
    channels = sound.channels if sound.channels <= len(_LAYOUTS) else 1
    layout = _LAYOUTS[channels - 1]
    if sound.is_lossless:
        stream = output.add_stream("flac", rate, layout=layout, format="s32")
    else:
        bit_rate = min(_BITS_PER_CHANNEL, 4 * rate) * channels
        stream = output.add_stream("aac", rate, _AAC, layout=layout, bit_rate=bit_rate)

    def packets() -> Iterator[Any]:
        done = 0
        for samples in windows:
            if len(samples) != channels:
                samples = samples.mean(axis=0, keepdims=True).repeat(channels, axis=0)
            for at in range(0, samples.shape[1], rate):
                block = np.ascontiguousarray(samples[:, at : at + rate])
                frame = av.AudioFrame.from_ndarray(block, "fltp", stream.layout.name)
                frame.sample_rate, frame.time_base = rate, Fraction(1, rate)
                frame.pts, done = done, done + frame.samples
                yield from stream.encode(frame)
        yield from stream.encode(None)

    return Track(stream, packets(), seconds)


def encoding_of(
    source: ByteSource, tracks: tuple[str, ...], sound: Soundtrack, wanted: TimeRange
) -> TrackMaker | None:
    """None if the sound has ended by then."""
    rates = [sound.rate] if sound.is_lossless else av.Codec("aac", "w").audio_rates
    assert rates
    rate = min((r for r in rates if r >= sound.rate), default=max(rates))
    windows = _windows(source, tracks, wanted, rate)
    if (first := next(windows, None)) is None:
        return None
    seconds = wanted.end - wanted.start
    return partial(_encoded, chain([first], windows), sound, rate, seconds)
