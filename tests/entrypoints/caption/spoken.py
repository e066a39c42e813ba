# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Recordings of words from espeak-ng, and a way to hear them without a model."""

import io
import subprocess
from functools import cache

import numpy as np
import soundfile
from scipy import signal

RATE = 16000
WORDS = """
sixteen captain october doctor banana window important football picture yesterday
computer morning garden seventy orange melody
""".split()  # noqa: SIM905


@cache
def said(text):
    command = ["espeak-ng", "-v", "en-us", "-s", "150", "--stdout", text]
    wav = subprocess.run(command, check=True, capture_output=True).stdout
    samples, rate = soundfile.read(io.BytesIO(wav), dtype="float32")
    samples = signal.resample_poly(samples, RATE, rate)
    first, last = np.flatnonzero(abs(samples) > 0.003)[[0, -1]]
    return samples[first:last]


def talk(words=WORDS, gaps=(0.2, 0.35, 0.25)):
    """The samples, and each word's start and end."""
    parts, times = [np.zeros(RATE // 4)], []
    for number, word in enumerate(words):
        start = sum(map(len, parts))
        parts += [said(word), np.zeros(int(gaps[number % len(gaps)] * RATE))]
        times.append((start / RATE, (start + len(said(word))) / RATE))
    return np.concatenate(parts), times


def music(seconds):
    """Plucked notes with vibrato."""
    time = np.arange(RATE // 4) / RATE
    pitches = 220 * 2 ** (np.random.default_rng(0).integers(0, 13, 4 * seconds) / 12)
    phases = 2 * np.pi * pitches[:, None] * time + 3 * np.sin(35 * time)
    notes = sum(np.sin(n * phases) / n for n in range(1, 9)) * np.exp(-6 * time)
    return 0.2 * notes.ravel()


def noise(seconds, level=0.1):
    return np.random.default_rng(0).normal(0, level, int(seconds * RATE))


def record(name, samples, options="", pictures=None):
    """Write a file. `pictures` is a source of FFmpeg's, which makes it a video."""
    command = f"ffmpeg -v error -y -f f32le -ar {RATE} -i -".split()
    if pictures:
        command += ["-f", "lavfi", "-t", str(len(samples) / RATE), "-i", pictures]
    data = samples.astype("<f4").tobytes()
    subprocess.run([*command, *options.split(), str(name)], input=data, check=True)
    return str(name)


def film(name, samples, options=""):
    return record(name, samples, options, "testsrc=size=64x48:rate=10")


def heard(wav):
    """The `WORDS` that lie whole in it, in their order. Part of one does not count."""
    samples, found = soundfile.read(io.BytesIO(wav))[0], []
    samples = np.pad(samples, RATE)
    energies = np.cumsum(np.r_[0, samples**2])
    for word in WORDS:
        size = len(shape := said(word))
        norms = np.sqrt((energies[size:] - energies[:-size] + 1e-3) * (shape @ shape))
        likeness = signal.correlate(samples, shape, "valid") / norms
        places, _ = signal.find_peaks(likeness, 0.9, distance=size // 2)
        found += [(place, word) for place in places]
    return [word for _, word in sorted(found)]
