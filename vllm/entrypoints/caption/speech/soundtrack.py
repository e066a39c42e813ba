# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Decode the speech of one piece, and little more of its file.

Each end of a piece moves to the nearest pause. Where that is depends only on the sound
around that time, so two pieces that meet agree on it, whenever and wherever each is
done. Every word then lies whole in exactly one of them.
"""

import io
import sys
import wave
from collections.abc import Generator, Iterator
from dataclasses import dataclass

import numpy as np

from vllm.multimodal.audio_decoders.clock import Recording
from vllm.multimodal.audio_decoders.excerpt import load_excerpt
from vllm.multimodal.audio_decoders.labels import with_header
from vllm.multimodal.audio_decoders.probe import as_file, streams_of
from vllm.multimodal.audio_decoders.pyav import resample
from vllm.multimodal.audio_decoders.source import UnreadableAudioError
from vllm.multimodal.audio_decoders.waveform import AudioLimits, at_rate
from vllm.multimodal.sources.byte_source import ByteSource
from vllm.multimodal.sources.demuxing import demux, opened
from vllm.utils.media_fragments import TimeRange

from ..job.clip import Clip
from ..job.paths import split_part, tracks_in, without_query
from ..storage.files import open_clip
from .pauses import MARGIN, REACH, STEP, nearest_pause, passages
from .voice import RATE, Samples, speech_probabilities

# The most that is held at once. Each part of a file that cannot seek is decoded from
# the file's start, so less would be slow.
_PART = 180 * RATE
# The detector hears a word late, and not its soft end.
_AROUND = 2 * RATE // 5
_FADE = 3 * RATE // 100
_MOST_UNLABELLED_BYTES = 256 << 20


@dataclass(frozen=True)
class Passage:
    """Some seconds of speech, and its times on the file's clock."""

    start: float
    end: float
    wav: bytes


@dataclass(frozen=True)
class Part:
    """The passages in some minutes of a clip, and the time up to which it has sound."""

    passages: list[Passage]
    end: float


def as_wav(samples: Samples) -> bytes:
    # As loud as can be, or 16 bits would leave little of a very quiet voice.
    samples = samples * (32000 / max(abs(samples).max(), 1e-6))
    # From a sudden end, a model guesses the next word, which the next passage has too.
    samples *= np.minimum(np.arange(len(samples), 0, -1) / _FADE, 1)
    with wave.open(file := io.BytesIO(), "wb") as wav:
        wav.setparams((1, 2, RATE, 0, "NONE", ""))
        wav.writeframes(samples.astype("<i2").tobytes())
    return file.getvalue()


class _Soundtrack:
    """A file's sound. Places are counted in samples."""

    def __init__(self, source: ByteSource, path: str) -> None:
        self._source, self._path, self._tracks = source, path, tracks_in(path)
        self._whole: bytes | None = None

    def _is_missing(self) -> bool:
        """Whether it is a video without sound. A camera may list some and send none."""
        part = Recording(self._source, self._tracks, 0).first_with_sound
        with opened(as_file(part)) as container:
            if container is None:
                return False
            video, audio = streams_of(container, part, self._tracks)
            return bool(video) and (audio is None or next(demux(audio), None) is None)

    def _load(self, first: int, stop: int) -> Samples:
        wanted = TimeRange(first / RATE, stop / RATE)
        source = self._source if self._whole is None else io.BytesIO(self._whole)
        try:
            samples, rate = load_excerpt(
                source, wanted, None, True, AudioLimits(), self._tracks
            )
        except UnreadableAudioError:
            if self._is_missing():
                return np.zeros(0, np.float32)
            if self._whole is not None or len(self._source) > _MOST_UNLABELLED_BYTES:
                raise
            # Sound with no header is known by its name, or by a search through it.
            name = without_query(split_part(self._path)[0])
            self._whole = with_header(bytes(self._source), None, name)
            return self._load(first, stop)
        np.nan_to_num(samples, copy=False, posinf=0, neginf=0)
        # Given a rate, the decoder would resample each packet, which is much slower.
        blocks = at_rate([(samples[None], rate)], RATE, resample, 1 << 20)
        return np.concatenate([block[0] for block, _ in blocks])

    def _cut_near(self, place: int) -> int:
        first = max(0, place - REACH - MARGIN) // STEP * STEP
        samples = self._load(first, place + REACH + MARGIN)
        return first + nearest_pause(samples, place - first)

    def speech(self, start: int, end: int) -> Iterator[Part]:
        first = start and self._cut_near(start)
        while start < end:
            # The detector needs to hear what leads up to the first word.
            origin = max(0, min(first, start) - RATE)
            start = min(end, start + _PART)
            samples = self._load(origin, start + REACH + MARGIN)
            last = origin + len(samples)
            if last <= max(origin, start - REACH):
                stop = last
            elif start < end:  # No other piece needs to agree on this place.
                stop = origin + nearest_pause(samples, start - origin)
            else:
                stop = self._cut_near(end)
            found = list(_passages(samples, origin, first - origin, stop - origin))
            del samples
            yield Part(found, min(start, last) / RATE)
            if last <= stop:
                return
            first = stop


def _passages(
    samples: Samples, origin: int, first: int, stop: int
) -> Iterator[Passage]:
    if first >= (stop := min(stop, len(samples))):
        return
    found = list(passages(samples, speech_probabilities(samples), first, stop))
    ends, starts = [first, *(b for _, b in found)], [*(a for a, _ in found), stop]
    for (start, end), before, after in zip(found, ends, starts[1:]):
        heard = samples[max(before, start - _AROUND) : min(after, end + _AROUND)]
        times = [round((origin + place) / RATE, 2) for place in (start, end)]
        yield Passage(times[0], times[1], as_wav(heard))


def speech_in(clip: Clip) -> Generator[Part, None, None]:
    """A clip's speech, in its order. Raises `OSError` or `ValueError`."""
    start = round((clip.start or 0) * RATE)
    end = sys.maxsize if clip.end is None else round(clip.end * RATE)
    with open_clip(clip) as source:
        yield from _Soundtrack(source, clip.path).speech(start, end)
