# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Decode one time range of a sound file or a soundtrack.

Backends read a file from its start. PyAV can seek and tells each frame's time, so it
reads ranges for all the built-in ones.
"""

import math
import os
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np
import regex as re

from vllm.utils.media_fragments import TimeRange

from ..sources.byte_source import HEAD_BYTES, ByteSource, Content
from ..sources.mp4_boxes import has_encrypted_track, headers_of
from ..sources.tracks import cameras
from . import pyav
from .clock import Recording, StampedBlock, on_the_clock
from .downmix import Downmix
from .formats import _after_tags, states_its_format
from .probe import as_file, av
from .registry import AudioSource
from .source import UnreadableAudioError, check_format, read_source
from .waveform import AudioLimits, Block, Samples, at_rate, gather

# After a seek in these, timestamps are exact. Others can be spliced or only estimate.
_SEEKABLE = ("aac", "flac", "matroska", "mov", "mp3")
# In these, FFmpeg multiplies the time by the header's bytes per second.
_SEEKABLE_BY_RATE = ("aiff", "w64", "wav")
# A decoder needs some earlier packets before its samples are right.
_LEAD_SECONDS = 1.0
_LONGEST_OGG_PAGE = 65307


def _states_its_true_rate(codec: Any) -> bool:
    """Only plain samples have a rate that can be checked. ADPCM's is often made up."""
    if not (pcm := re.fullmatch(r"pcm_\D+(\d*)\D*", codec.name)):
        return False
    return bool(codec.bit_rate == int(pcm[1] or 8) * codec.channels * codec.sample_rate)


def _seeks_exactly(stream: Any) -> bool:
    if (name := stream.container.format.name.partition(",")[0]) in _SEEKABLE_BY_RATE:
        return _states_its_true_rate(stream.codec_context)
    return name in _SEEKABLE


def _cut(blocks: Iterable[Block], skip: float, seconds: float) -> Iterator[Block]:
    for samples, rate in blocks:
        first, stop = (round(min(t * rate, 2**62)) for t in (skip, skip + seconds))
        if (kept := samples[:, max(first, 0) : max(stop, 0)]).size:
            yield kept, rate
        if stop <= samples.shape[1]:
            return
        skip -= samples.shape[1] / max(rate, 1)


def cut_waveform(audio: Samples, rate: float, wanted: TimeRange) -> Samples:
    """For a backend that can only decode the whole file."""
    duration = audio.shape[-1] / rate
    first, stop = round(wanted.start * rate), round(min(wanted.end, duration) * rate)
    if first >= stop:
        raise wanted.outside(duration)
    return audio[..., first:stop].copy()


def _can_seek(stream: Any, encoded: Content | str) -> bool:
    """Chained Ogg files each have a clock and a serial number (RFC 3533, 4 and 6)."""
    if stream.container.format.name != "ogg":
        return _seeks_exactly(stream)
    if stream.codec_context.codec.canonical_name not in ("opus", "vorbis"):
        return False  # FLAC gets wrong times after a seek, if its packets span pages.
    with as_file(encoded) as file:
        first = file.read(18)
        file.seek(max(0, file.seek(0, os.SEEK_END) - _LONGEST_OGG_PAGE))
        _, is_found, last = file.read().rpartition(b"OggS\0")
    return bool(is_found) and last[9:13] == first[14:]


def _from(
    stream: Any, start: float, recording: Recording
) -> tuple[float, Iterator[StampedBlock]]:
    """The timestamp of second `start`, and the blocks from a little before it."""
    if clock := recording.clock:
        begin = clock.start + start
        return begin, pyav.blocks_by_clock(recording, begin - _LEAD_SECONDS)
    blocks, encoded = pyav.blocks_by_packet(stream), recording.encoded
    if (first := next(blocks, None)) is None:
        raise UnreadableAudioError("it holds no audio samples")
    zero = recording.first_picture if cameras(stream.container) else math.inf
    zero = zero if zero < math.inf else first[2]
    if not (zero + start - _LEAD_SECONDS > first[2] and _can_seek(stream, encoded)):
        return zero + start, chain([first], blocks)
    try:
        ticks = (zero + start - _LEAD_SECONDS) / stream.time_base
        stream.container.seek(int(min(ticks, 2**62)), stream=stream)
    except av.FFmpegError:  # It ends earlier.
        return zero + start, iter([])
    return zero + start, pyav.blocks_by_packet(stream)


def _silence(
    stream: Any, recording: Recording, wanted: TimeRange, block_size: int
) -> Iterator[Block]:
    """A video's sound may end before its pictures do."""
    duration = (stream.container.duration or 0) / 1e6
    if clock := recording.clock:
        duration = clock.end - clock.start
    if not recording.has_pictures or wanted.start >= duration:
        raise wanted.outside()
    rate, channels = stream.codec_context.sample_rate, stream.codec_context.channels
    length = round((min(wanted.end, duration) - wanted.start) * rate)
    for left in range(length, 0, -block_size):
        yield np.zeros((channels, min(left, block_size)), np.float32), rate


def _checked(source: AudioSource | ByteSource) -> Content | str:
    if not isinstance(source, ByteSource):
        check_format(encoded := read_source(source))
        return encoded
    start = _after_tags(source[:HEAD_BYTES])
    if not states_its_format(source[start : start + HEAD_BYTES]):
        raise UnreadableAudioError("only the whole file can tell its format")
    if has_encrypted_track(headers := headers_of(source), "audio"):
        check_format(bytes(headers))
    return source


def soundtrack_range(
    data: Content, time_range: TimeRange | None, tracks: tuple[str, ...]
) -> TimeRange | None:
    """The range of sound that goes with a video's frames, which begin at its first."""
    if time_range is None and Recording(data, tracks, 0).sound_comes_first:
        return TimeRange()
    return time_range


def load_excerpt(
    source: AudioSource | ByteSource,
    wanted: TimeRange,
    sr: float | None,
    mono: bool,
    limits: AudioLimits,
    tracks: tuple[str, ...] = (),
) -> tuple[Samples, int]:
    """The limits apply to the range, however long the file is."""
    encoded, size = _checked(source), limits.block_size
    recording = Recording(encoded, tracks, wanted.end)

    def blocks(stream: Any) -> Iterator[Block]:
        begin, stamped = _from(stream, wanted.start, recording)
        is_empty = True
        if (first := next(stamped, None)) is not None:
            origin = min(first[2], begin)
            skip = wanted.start if math.isnan(origin) else begin - origin
            timed = on_the_clock(chain([first], stamped), recording, size, origin)
            for block in _cut(timed, skip, wanted.end - wanted.start):
                is_empty = False
                yield block
        if is_empty:
            yield from _silence(stream, recording, wanted, size)

    with pyav.open_audio(recording.first_with_sound, tracks) as stream:
        try:
            resampled = at_rate(blocks(stream), sr, pyav.resample, size)
            return gather(
                resampled, mono, limits, Downmix(recording.first_with_sound, tracks)
            )
        except av.FFmpegError as error:
            raise UnreadableAudioError(f"PyAV cannot decode it ({error})") from None
