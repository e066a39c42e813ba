# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""What follows a long stretch of damage in MPEG-TS or Ogg is not lost."""

import subprocess
from functools import cache

import numpy as np
import pytest

from vllm.multimodal.loading.video_info import describe_video
from vllm.multimodal.media import MediaConnector

SECONDS, RATE = 20, 48000
SOURCES = (
    f"-f lavfi -i testsrc=s=96x64:r=10:d={SECONDS},noise=alls=60:allf=t "
    f"-f lavfi -i aevalsrc=0.5*sin(2*PI*(200+40*t)*t):s={RATE}:d={SECONDS}"
)
ENCODERS = {
    "ts": "-c:v libx264 -crf 10 -pix_fmt yuv420p -g 10",
    "m2ts": "-c:v libx264 -crf 10 -pix_fmt yuv420p -g 10 -c:a ac3",
    "ogv": "-c:v libtheora -q:v 10 -g 10 -c:a libvorbis",
}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("resync")

    @cache
    def files(suffix):
        """The URLs of a sound file, and of one with 200 kB of zeros in its midst."""
        sound, damaged = folder / f"sound.{suffix}", folder / f"damaged.{suffix}"
        command = f"ffmpeg -v error {SOURCES} {ENCODERS[suffix]}".split()
        subprocess.run([*command, sound], check=True)
        data = bytearray(sound.read_bytes())
        assert len(data) > 800_000
        data[300_000:500_000] = bytes(200_000)
        damaged.write_bytes(data)
        return sound.as_uri(), damaged.as_uri()

    return files


def connector(**options):
    return MediaConnector(options, allowed_local_media_path="/")


@pytest.mark.parametrize("fragment", ["", "#t=17,19"])
@pytest.mark.parametrize("backend", ["pyav", "opencv"])
@pytest.mark.parametrize("suffix", ENCODERS)
def test_the_pictures_go_on(files, suffix, backend, fragment):
    fetch = connector(video={"backend": backend, "num_frames": 2}).fetch_video
    (expected, _), (frames, metadata) = (fetch(u + fragment) for u in files(suffix))
    times = [17, 18.9] if fragment else [0, SECONDS - 0.1]
    assert describe_video(metadata).timestamps == pytest.approx(times)
    assert np.abs(np.asarray(frames, int) - np.asarray(expected)).max() <= 3


@pytest.mark.parametrize("fragment", ["", "#t=17,19"])
@pytest.mark.parametrize("backend", ["auto", "pyav"])
@pytest.mark.parametrize("suffix", ENCODERS)
def test_the_sound_goes_on_at_its_time(files, suffix, backend, fragment):
    fetch = connector(audio={"audio_backend": backend}).fetch_audio
    (expected, _), (samples, _) = (fetch(url + fragment) for url in files(suffix))
    assert len(samples) == pytest.approx(len(expected), abs=RATE // 50)
    second = slice(0, RATE) if fragment else slice(17 * RATE, 18 * RATE)
    pitch = np.abs(np.fft.rfft(samples[second])) ** 2
    # It rises by 80 Hz a second, so this holds the time to a twentieth of a second.
    mean = np.average(np.arange(len(pitch)), weights=pitch)
    assert mean == pytest.approx(200 + 80 * 17.5, abs=4)
