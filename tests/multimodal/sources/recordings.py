# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Recordings whose pictures and sound both tell which second they are from."""

import subprocess
import tempfile
from functools import cache
from pathlib import Path

import numpy as np

RATE = 10
H264 = "-c:v libx264 -preset veryfast -sc_threshold 0 -crf 10 -c:a aac"
ENCODERS = {
    "avi": "-c:v ffv1 -c:a pcm_s16le",
    "mpg": "-c:v mpeg2video -q:v 2 -c:a mp2 -strict -1",
    "webm": "-c:v libvpx-vp9 -cpu-used 8 -crf 10 -b:v 0 -c:a libopus",
}


def ffmpeg(suffix, arguments, *inputs):
    with tempfile.TemporaryDirectory() as folder:
        command = ["ffmpeg", "-v", "error"]
        for number, data in enumerate(inputs):
            (path := Path(folder, str(number))).write_bytes(data)
            command += ["-i", path]
        out = Path(folder, f"out.{suffix}")
        subprocess.run([*command, *arguments.split(), out], check=True)
        return out.read_bytes()


@cache
def recording(suffix, first=0, seconds=2, options="", size="64x48", sound=None):
    """Its left half shows the second and its right the tenth. Each second beeps.

    `sound` is how many seconds of that there are, if not as many as of pictures.
    """
    level = f"16+if(lt(X,W/2),4*({first}+floor(N/{RATE})),16*mod(N,{RATE}))"
    pictures = f"color=s={size}:r={RATE}:d={seconds},geq=lum='{level}':cb=128:cr=128"
    beeps = f"between(mod(t,1),0.2,0.6)*sin(2*PI*(400+50*({first}+floor(t)))*t)/2"
    arguments = f"-f lavfi -i {pictures}"
    if sound != 0:
        arguments += f" -f lavfi -i aevalsrc='{beeps}':s=48000:d={sound or seconds}"
    encoders = ENCODERS.get(suffix, H264)
    return ffmpeg(suffix, f"{arguments} {encoders} -g {RATE} -bf 2 {options}")


def outage(start, end, of_sound=False):
    """Options with which nothing is stored for a while, though the clock runs on."""
    kept = f"select='not(between(t,{start},{end}-0.001))'"
    options = f"-vf {kept} -vsync passthrough -pes_payload_size 0"
    return options + f" -af a{kept}" * of_sound


@cache
def combined(suffix, *recordings, options=""):
    """One file with all the streams of these, in their order."""
    streams = " ".join(f"-map {number}" for number in range(len(recordings)))
    return ffmpeg(suffix, f"{streams} -c copy {options}", *recordings)


def seen(frames):
    """The time that each frame shows."""
    frames = np.asarray(frames)
    _, height, width, _ = frames.shape
    levels = frames[:, height // 2, [width // 4, 3 * width // 4], 1] * (219 / 255)
    return ((levels / [4, 16]).round() @ [1, 1 / RATE]).round(1).tolist()


def heard(samples, rate):
    """The second that each beep names, and the time at which that second begins."""
    step = int(rate) // 100
    loud = np.abs(samples[: len(samples) // step * step]).reshape(-1, step).max(1) > 0.1
    edges = np.flatnonzero(np.diff(loud, prepend=False, append=False)).reshape(-1, 2)
    seconds, times = [], []
    for start, stop in edges[np.diff(edges)[:, 0] > 20]:
        spectrum = np.abs(np.fft.rfft(samples[start * step : stop * step], int(rate)))
        seconds.append(round((spectrum.argmax() - 400) / 50))
        times.append(start / 100 - 0.2)
    return seconds, times
