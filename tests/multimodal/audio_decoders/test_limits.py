# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The limits count decoded samples, while they are decoded, on every backend."""

import struct

import numpy as np
import pytest

from vllm.multimodal.audio import AUDIO_LOADER_REGISTRY, AudioLoader
from vllm.multimodal.audio_decoders.waveform import AudioLimits, gather

from .backends import BACKENDS, FFMPEG_BACKENDS
from .tracks import encode, load

TOO_LONG = "VLLM_MAX_AUDIO_DECODE_DURATION_S"
TOO_LARGE = "VLLM_MAX_AUDIO_DECODE_BYTES"


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("live", [False, True])
@pytest.mark.parametrize("sr", [None, 16000])
def test_the_limits_are_exact(backend, live, sr):
    data, length = encode("flac", live=live), 2 * (sr or 44100)
    size = length * 2 * 4
    audio, _ = load(data, backend, sr, max_duration_s=2, max_decode_bytes=size)
    assert audio.shape == (length,)
    with pytest.raises(ValueError, match=TOO_LONG):
        load(data, backend, sr, max_duration_s=1.9999)
    with pytest.raises(ValueError, match=TOO_LARGE):
        load(data, backend, sr, max_decode_bytes=size - 1)


@pytest.mark.parametrize("backend", FFMPEG_BACKENDS)
@pytest.mark.parametrize("muxer", ["mpegts", "matroska", "mp4", "ogg"])
def test_a_start_offset_is_not_a_duration(backend, muxer):
    data = encode(muxer, "-output_ts_offset 3600")
    audio, rate = load(data, backend, max_duration_s=3)
    assert len(audio) / rate == pytest.approx(2, abs=0.06)


@pytest.fixture
def counted(monkeypatch):
    """The bytes decoded so far at each check of the limits."""
    sizes, check = [], AudioLimits.check

    def spy(self, length, rate, size):
        sizes.append(size)
        check(self, length, rate, size)

    monkeypatch.setattr(AudioLimits, "check", spy)
    return sizes


def one_hertz():
    data = encode("wav", channels=1)
    return data[:24] + struct.pack("<II", 1, 2) + data[32:]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("make", "sr"),
    [
        (lambda: encode("flac", rate=192000, channels=8, seconds=3, live=True), None),
        (one_hertz, 16000),
    ],
    ids=["no stated length", "upsampled"],
)
def test_decoding_stops_at_the_limit(backend, make, sr, counted):
    with pytest.raises(ValueError, match=TOO_LARGE):
        load(make(), backend, sr, max_decode_bytes=4 << 20)
    assert 4 << 20 < max(counted) < 5 << 20
    assert counted == sorted(counted), "a second backend was tried"


@pytest.mark.parametrize("backend", FFMPEG_BACKENDS)
def test_timestamps_that_stand_still_admit_nothing(backend, counted):
    options = "-c:a flac -bsf:a setts=ts=0"
    with pytest.raises(ValueError, match=TOO_LONG):
        data = encode("matroska", options, seconds=20)
        load(data, backend, max_duration_s=2, max_decode_bytes=8 << 20)
    assert max(counted) < 3 * 44100 * 2 * 4


def test_without_limits_the_waveform_outgrows_its_first_buffer(monkeypatch):
    monkeypatch.setattr("vllm.multimodal.audio_decoders.waveform.MiB_bytes", 1)
    samples = np.arange(3000, dtype=np.float32).reshape(3, -1)
    blocks = [(block, 8000) for block in np.split(samples, 50, axis=1)]
    np.testing.assert_array_equal(gather(blocks, False, AudioLimits())[0], samples)


def test_a_plugin_is_held_to_the_limits(monkeypatch):
    class Plugin(AudioLoader):
        def load(self, source, **options):
            return np.ones(len(source.read()), np.float32), 10

    monkeypatch.setitem(AUDIO_LOADER_REGISTRY.name2class, "plugin", Plugin)
    assert len(load(bytes(20), "plugin", max_duration_s=2)[0]) == 20
    with pytest.raises(ValueError, match="maximum allowed duration"):
        load(bytes(21), "plugin", max_duration_s=2)
    with pytest.raises(ValueError, match="VLLM_MAX_AUDIO_DECODE_BYTES"):
        load(bytes(21), "plugin", max_decode_bytes=80)
