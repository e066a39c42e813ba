#!/usr/bin/env python3
# SPDX-License-Identifier: Apache-2.0
"""Print each audio backend's peak memory as a multiple of the byte limit.

Needs Linux and the ffmpeg command. The exit status is 1 if a peak is over 1.5.
"""

import io
import multiprocessing
import re
import subprocess
import sys
from pathlib import Path

from vllm import envs
from vllm.multimodal.audio import AudioResampler
from vllm.multimodal.media.audio import load_audio

LIMIT = envs.VLLM_MAX_AUDIO_DECODE_BYTES
# Each is a FLAC with no stated length: its rate, channels, and size over the limit.
FILES = {
    "8 channels, 13x the limit": (192000, 8, 13),
    "mono, over the limit": (192000, 1, 1.5),
    "mono, just within it": (192000, 1, 0.99),
    "stereo, just within it": (96000, 2, 0.99),
}


def silence(rate: int, channels: int, size: float) -> bytes:
    seconds = size * LIMIT / (4 * rate * channels)
    command = f"ffmpeg -v error -f lavfi -i anullsrc=r={rate}:cl={channels}c"
    command += f" -t {seconds} -f flac -"
    return subprocess.run(command.split(), check=True, stdout=subprocess.PIPE).stdout


def resident_bytes(field: str) -> int:
    status = Path("/proc/self/status").read_text()
    return int(re.findall(rf"{field}:\s+(\d+)", status)[0]) * 1024


def peak(data: bytes, backend: str, mono: bool) -> float:
    load_audio(io.BytesIO(silence(8000, 1, 1e-4)), backend=backend)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = resident_bytes("VmRSS")
    try:
        audio, rate = load_audio(
            io.BytesIO(data),
            sr=None,
            mono=mono,
            max_decode_bytes=LIMIT,
            backend=backend,
        )
        AudioResampler(16000).resample(audio, orig_sr=rate)
    except ValueError as error:
        if "VLLM_MAX_AUDIO_DECODE_BYTES" not in str(error):
            raise
    return (resident_bytes("VmHWM") - before) / LIMIT


def main() -> None:
    worst = 0.0
    for name, recipe in FILES.items():
        data = silence(*recipe)
        for backend in ("torchcodec", "pyav", "soundfile"):
            with multiprocessing.get_context("fork").Pool(
                1, maxtasksperchild=1
            ) as pool:
                peaks = [pool.apply(peak, (data, backend, m)) for m in (True, False)]
            print(f"{name:26} {backend:10} mono {peaks[0]:.2f}  as is {peaks[1]:.2f}")
            worst = max(worst, *peaks)
    sys.exit(worst > 1.5)


if __name__ == "__main__":
    main()
