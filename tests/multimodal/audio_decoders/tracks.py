# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Audio files made by the ffmpeg command, and what is in them."""

import subprocess
import sys
import tempfile
from functools import cache
from io import BytesIO
from pathlib import Path

import numpy as np

from vllm.multimodal.media.audio import load_audio

AMPLITUDE = 0.25


def hertz(channel):
    return 300 + 200 * channel


@cache
def encode(muxer, options="", rate=44100, channels=2, seconds=2, live=False):
    """A tone in each channel. A `live` file cannot go back to state its length."""
    tones = "|".join(f"{AMPLITUDE}*sin(2*PI*{hertz(c)}*t)" for c in range(channels))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "out")
        command = f"ffmpeg -v error -f lavfi -i aevalsrc={tones}:s={rate}:d={seconds}"
        command += f" {options} -f {muxer} {'-' if live else path}"
        done = subprocess.run(command.split(), check=True, stdout=subprocess.PIPE)
        return done.stdout if live else path.read_bytes()


def load(data, backend, sr=None, **options):
    return load_audio(BytesIO(data), backend=backend, sr=sr, **options)


def amplitude(samples, rate, channel):
    """How loud `channel`'s tone is in `samples`."""
    taper = np.hanning(len(samples))
    wave = np.exp(-2j * np.pi * hertz(channel) * np.arange(len(samples)) / rate)
    return abs(samples @ (taper * wave)) * 2 / taper.sum()


def run_fresh(script, *arguments, env=None):
    done = subprocess.run(
        [sys.executable, "-P", "-c", script, *map(str, arguments)],
        env=env,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
