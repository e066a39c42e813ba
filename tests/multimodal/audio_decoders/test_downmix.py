# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Surround sound is mixed down as FFmpeg does it, on every backend."""

import io
import subprocess

import numpy as np
import pytest
import soundfile

from vllm.multimodal.media import AudioMediaIO
from vllm.multimodal.media.base import MediaDecodedBudget

from .backends import BACKENDS, FFMPEG_BACKENDS
from .tracks import AMPLITUDE, amplitude, encode, load

CHANNELS = {"2.1": 3, "3.0": 3, "quad": 4, "5.0": 5, "5.1": 6, "6.1": 7, "7.1": 8}


def weights(samples, rate, channels):
    return [amplitude(samples, rate, c) / AMPLITUDE for c in range(channels)]


def assert_mixed_like_ffmpeg(backend, muxer, codec, layout, sr=None):
    channels = CHANNELS[layout]
    options = f"-af channelmap=channel_layout={layout} -c:a {codec}"
    data = encode(muxer, options, 48000, channels, seconds=0.5)
    command = "ffmpeg -v error -i - -ac 1 -f s16le -".split()  # noqa: SIM905
    raw = subprocess.run(command, input=data, capture_output=True, check=True).stdout
    wanted = weights(np.frombuffer(raw, "<i2") / 2**15, 48000, channels)
    heard = weights(*load(data, backend, sr), channels)
    np.testing.assert_allclose(heard, wanted, atol=0.01)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("muxer", "codec", "layout", "sr"),
    [
        ("wav", "pcm_s16le", "2.1", None),
        ("wav", "pcm_s16le", "3.0", None),
        ("wav", "pcm_s24le", "7.1", 16000),
        ("flac", "flac", "quad", None),
        ("flac", "flac", "5.1", 16000),
        ("ogg", "libvorbis", "5.1", None),
        ("ogg", "libvorbis", "6.1", None),
        ("ogg", "libopus", "7.1", None),
    ],
)
def test_a_sound_file(backend, muxer, codec, layout, sr):
    assert_mixed_like_ffmpeg(backend, muxer, codec, layout, sr)


@pytest.mark.parametrize("backend", FFMPEG_BACKENDS)
@pytest.mark.parametrize(
    ("muxer", "codec", "layout"),
    [
        ("mp4", "aac -movflags +faststart", "5.1"),
        ("mpegts", "ac3", "5.1"),
        ("matroska", "eac3", "5.0"),
        ("mov", "pcm_s16le -movflags +faststart", "5.1"),
    ],
)
def test_a_films_sound(backend, muxer, codec, layout):
    assert_mixed_like_ffmpeg(backend, muxer, codec, layout)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    "wanted", [[1 / 3] * 3, [1 / 4] * 4, [0.207, 0.207, 0.293, 1 / 6, 0.146, 0.146]]
)
def test_without_a_layout_no_channel_is_lost(backend, wanted):
    tones, rate = load(encode("wav", channels=len(wanted)), "pyav", mono=False)
    soundfile.write(file := io.BytesIO(), tones.T, rate, format="WAV")
    heard = weights(*load(file.getvalue(), backend), len(wanted))
    np.testing.assert_allclose(heard, wanted, atol=0.002)


@pytest.mark.parametrize("backend", FFMPEG_BACKENDS)
def test_a_broadcast_that_changes_from_stereo_to_surround(backend):
    audio, rate = load(encode("ac3") + encode("ac3", channels=6), backend)
    assert weights(audio[:rate], rate, 2) == pytest.approx([0.5, 0.5], abs=0.01)
    assert weights(audio[-rate:], rate, 3)[2] == pytest.approx(0.293, abs=0.01)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_chat_s_sound_is_mixed_alike_and_charged_for_every_channel(backend):
    data = encode("flac", "-af channelmap=channel_layout=5.1", channels=6)
    budget = MediaDecodedBudget()
    media_io = AudioMediaIO(decoded_budget=budget, audio_backend=backend)
    audio, rate = media_io.load_bytes(data)
    assert weights(audio, rate, 4)[2:] == pytest.approx([0.293, 0], abs=0.01)
    assert budget.used == 6 * audio.nbytes
