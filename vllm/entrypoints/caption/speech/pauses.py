# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Where sound can be cut without cutting a word, and which parts hold speech. No I/O.

Places are counted in samples, at `RATE`.
"""

from collections.abc import Iterable, Iterator

import numpy as np

from .voice import FRAME, RATE, Samples

Stretch = tuple[int, int]

REACH = 3 * RATE // 2
"""How far a cut may move to find a pause."""
MARGIN = RATE // 4
"""How much sound beyond its reach is needed to judge the places within it."""
STEP = RATE // 100
"""Cuts lie at multiples of this."""

# Longer than the silence inside a word, as before the "t" of "sixteen".
_PAUSE = np.hanning(25) / np.hanning(25).sum()
_SILENCE = 10**-7.5
# A place that is a second away must be so many decibels quieter.
_DECIBELS = 3.0

_SURE, _LIKELY = 0.5, 0.35
_FEWEST_FRAMES = 5
_LONG_PAUSE = 3 * RATE // 2
_FEW_WORDS, _NEARBY = 3 * RATE // 2, 3 * RATE
# Whisper hears 30 s at once. Less gives finer times, and it then skips fewer words.
_SHORTEST_CUT, _LONGEST = 6 * RATE, 15 * RATE


def _levels(samples: Samples) -> Samples:
    """The loudness around each step, in decibels over silence. Hum does not count."""
    steps = np.pad(samples, (0, -len(samples) % STEP)).reshape(-1, STEP)
    spectra = np.fft.rfft(steps * np.hanning(STEP), norm="forward")[:, 3:]
    power = 5 * np.square(np.abs(spectra)).sum(1)
    return np.convolve(10 * np.log10(1 + power / _SILENCE), _PAUSE, "same")


def nearest_pause(samples: Samples, place: int) -> int:
    """Where to cut instead of at `place`: somewhere quiet, and not far away.

    As the cost of distance is convex, a later place never gives an earlier cut. So
    even pieces that are shorter than the reach share no sound.
    """
    beyond = max(0, place + REACH + MARGIN - len(samples))
    levels = _levels(np.pad(samples, (0, beyond)))
    distances = np.arange(len(levels)) * STEP - place
    costs = levels + _DECIBELS * np.square(distances / RATE)
    return int(np.where(abs(distances) <= REACH, costs, np.inf).argmin()) * STEP


def _runs(frames: np.ndarray, gap: int) -> list[np.ndarray]:
    runs = np.split(frames, np.flatnonzero(np.diff(frames) > gap) + 1)
    return runs if frames.size else []


def _utterances(probabilities: Samples, first: int, stop: int) -> Iterator[Stretch]:
    """What lies between long pauses."""
    middles = np.arange(len(probabilities)) * FRAME + FRAME // 2
    likely = (probabilities >= _LIKELY) & (first <= middles) & (middles < stop)
    is_sure = probabilities >= _SURE
    spoken = [run for run in _runs(np.flatnonzero(likely), 1) if is_sure[run].any()]
    for run in _runs(np.concatenate(spoken), _LONG_PAUSE // FRAME) if spoken else ():
        if is_sure[run].sum() >= _FEWEST_FRAMES:
            yield max(first, int(run[0]) * FRAME), min(stop, int(run[-1] + 1) * FRAME)


def _with_company(utterances: Iterable[Stretch]) -> list[Stretch]:
    """A word or two are often misheard alone, so they join what is said nearby."""
    joined: list[Stretch] = []
    for start, end in utterances:
        if joined:
            before, after = joined[-1]
            is_near = start - after <= _NEARBY and end - before <= _LONGEST
            if is_near and min(after - before, end - start) < _FEW_WORDS:
                start = joined.pop()[0]
        joined.append((start, end))
    return joined


def passages(
    samples: Samples, probabilities: Samples, first: int, stop: int
) -> Iterator[Stretch]:
    """The stretches of speech between `first` and `stop`, none of them long."""
    for start, end in _with_company(_utterances(probabilities, first, stop)):
        while end - start > _LONGEST:
            levels = _levels(samples[start : min(start + _LONGEST, end - REACH)])
            # A wider view prefers the end of a sentence to a gap between two words.
            levels = np.convolve(levels, np.ones(len(_PAUSE)), "valid")
            skipped = _SHORTEST_CUT // STEP
            quietest = skipped + int(levels[skipped:].argmin()) + len(_PAUSE) // 2
            yield start, (start := start + quietest * STEP)
        yield start, end
