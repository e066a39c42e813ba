# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""`#t=START,END` on audio and on a video's soundtrack."""

import subprocess
from functools import cache

import numpy as np
import pybase64 as base64
import pytest

from vllm.multimodal.audio_decoders import pyav
from vllm.multimodal.audio_decoders.registry import AUDIO_LOADER_REGISTRY, AudioLoader
from vllm.multimodal.loading.repeats import DecodedMediaCache, reusing_decoded_media
from vllm.multimodal.media import MediaConnector

from .backends import BACKENDS
from .tracks import load

RATE = 48000
# Its pitch rises, so that no stretch is like another.
SWEEP = f"-f lavfi -i aevalsrc=0.5*sin(2*PI*(200+40*t)*t):s={RATE}:d=6"
PICTURES = "-f lavfi -i color=s=64x48:r=10:d=9"


@pytest.fixture(scope="module")
def make(tmp_path_factory):
    @cache
    def make(suffix, arguments=SWEEP):
        path = tmp_path_factory.mktemp("sound") / f"a.{suffix}"
        subprocess.run(["ffmpeg", "-v", "error", *arguments.split(), path], check=True)
        return path.read_bytes()

    return make


def url(data, fragment):
    return f"data:audio/x;base64,{base64.b64encode(data).decode()}#t={fragment}"


def fetch(data, fragment, **options):
    return MediaConnector({"audio": options}).fetch_audio(url(data, fragment))[0]


def assert_same(actual, expected, slack=0):
    """`slack` is in samples, for a container that rounds its timestamps."""
    assert abs(len(actual) - len(expected)) <= slack
    actual, expected = actual[: len(expected)], expected[: len(actual)]
    errors = [
        np.abs(np.roll(actual, shift) - expected)[slack : len(actual) - slack].max()
        for shift in range(-slack, slack + 1)
    ]
    assert min(errors) < 0.02


@pytest.mark.parametrize(
    "suffix", ["wav", "flac", "mp3", "aac", "m4a", "ogg", "opus", "webm", "ts", "aiff"]
)
@pytest.mark.parametrize(("start", "end"), [(0.25, 1), (3.5, 4.75)])
def test_a_range_is_that_stretch_of_the_whole(make, suffix, start, end):
    whole, _ = load(make(suffix), "pyav")
    expected = whole[int(start * RATE) : int(end * RATE)]
    slack = 48 if suffix == "webm" else 0
    assert_same(fetch(make(suffix), f"{start},{end}"), expected, slack)


@pytest.mark.parametrize("suffix", ["aiff", "flac", "mp3", "m4a", "ogg", "opus", "wav"])
def test_what_lies_before_a_range_is_not_decoded(make, suffix, monkeypatch):
    sizes, samples = [], pyav._samples
    monkeypatch.setattr(
        pyav, "_samples", lambda f: sizes.append(f.samples) or samples(f)
    )
    fetch(make(suffix), "5,5.5")
    assert RATE / 2 <= sum(sizes) < 3 * RATE


def test_a_chain_of_ogg_files_has_one_clock(make):
    data = make("opus", SWEEP.replace("200", "900")) + make("opus")
    whole, _ = load(data, "pyav")
    for start in (3, 9):
        expected = whole[start * RATE : (start + 1) * RATE]
        assert_same(fetch(data, f"{start},{start + 1}"), expected)


@pytest.mark.parametrize(
    ("suffix", "arguments"),
    [
        ("wav", f"{SWEEP} -c:a adpcm_ima_wav"),
        ("w64", f"{SWEEP} -c:a adpcm_ms"),
        # Packets of this size span the pages.
        ("ogg", "-f lavfi -i anoisesrc=d=6:seed=1 -c:a flac -frame_size 1024"),
    ],
    ids=["IMA ADPCM", "Microsoft ADPCM", "Ogg FLAC"],
)
def test_a_range_of_a_file_in_which_a_seek_goes_astray(make, suffix, arguments):
    data = make(suffix, arguments)
    whole, _ = load(data, "pyav")
    for start in (2, 3, 4):
        expected = whole[start * RATE : (start + 1) * RATE]
        assert_same(fetch(data, f"{start},{start + 1}"), expected)


def test_a_range_of_a_wav_that_misstates_its_bytes_per_second(make):
    data = make("wav")[:28] + (3 * RATE).to_bytes(4, "little") + make("wav")[32:]
    whole, _ = load(make("wav"), "pyav")
    assert_same(fetch(data, "3,4"), whole[3 * RATE : 4 * RATE])


@pytest.mark.parametrize("backend", [*BACKENDS, "own"])
def test_every_backend(make, backend, monkeypatch):
    whole, _ = load(make("wav"), "pyav")

    class Own(AudioLoader):
        def load(self, source, **options):
            return whole, RATE

    monkeypatch.setitem(AUDIO_LOADER_REGISTRY.name2class, "own", Own)
    assert_same(fetch(make("wav"), "5,60", audio_backend=backend), whole[5 * RATE :])
    with pytest.raises(ValueError, match="starts after the recording's end"):
        fetch(make("wav"), "6.5,7", audio_backend=backend)


@pytest.mark.parametrize("suffix", ["flac", "mp3", "m4a", "ogg", "webm"])
def test_a_range_past_the_end_is_refused(make, suffix):
    with pytest.raises(ValueError, match="starts after the recording's end"):
        fetch(make(suffix), "100,110")


def test_limits_and_the_cache_go_by_the_range(make, monkeypatch):
    monkeypatch.setenv("VLLM_MAX_AUDIO_DECODE_DURATION_S", "2")
    with reusing_decoded_media(DecodedMediaCache(2**26, "blake3"), None):
        assert not np.array_equal(fetch(make("wav"), "1,2"), fetch(make("wav"), "2,3"))
        with pytest.raises(ValueError, match="VLLM_MAX_AUDIO_DECODE_DURATION_S"):
            fetch(make("wav"), "1,4")
