# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Sound stays where the file's timestamps put it, within the limits."""

import subprocess
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from vllm.multimodal.audio_decoders import clock

from .backends import FFMPEG_BACKENDS
from .tracks import encode, load

pytestmark = pytest.mark.parametrize("backend", FFMPEG_BACKENDS)
KINDS = ["mkv flac", "mkv libopus", "mp4 aac", "ts aac", "ts mp2", "flv aac"]
HALF_SECOND_GAPS = "PTS+(gte(T,1)+gte(T,1.7))/2/TB"


@cache
def film(kind, stamps="PTS", picture_seconds=4, options=""):
    """Two seconds of tone, whose timestamps are the expression `stamps`."""
    suffix, codec = kind.split()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"film.{suffix}")
        command = "ffmpeg -v error -f lavfi -i sine=r=48000:d=2:samples_per_frame=960"
        if picture_seconds:
            command += f" -f lavfi -i color=s=32x32:r=5:d={picture_seconds}"
            command += " -c:v libx264 -bf 0"
        command += f" -af asetpts='{stamps}' -c:a {codec} {options} {path}"
        subprocess.run(command.split(), check=True)
        return path.read_bytes()


def assert_heard(data, backend, wanted, **options):
    """`wanted` are the seconds at which the tone begins and ends, in turn."""
    audio, rate = load(data, backend, **options)
    audio, step = np.atleast_2d(audio)[0], rate // 100
    loud = np.abs(audio[: len(audio) // step * step]).reshape(-1, step).max(1) > 0.04
    edges = np.flatnonzero(np.diff(loud, prepend=False, append=False)) / 100
    assert list(edges) == pytest.approx(wanted, abs=0.07)


@pytest.mark.parametrize("kind", KINDS)
def test_a_late_start(backend, kind):
    assert_heard(film(kind, "PTS+1.5/TB"), backend, [1.5, 3.5])


@pytest.mark.parametrize("kind", KINDS)
def test_gaps(backend, kind):
    # A transport stream stamps only the first of the frames that it packs together.
    data = film(kind, HALF_SECOND_GAPS, options="-pes_payload_size 0")
    assert_heard(data, backend, [0, 1, 1.5, 2.2, 2.7, 3])


@pytest.mark.parametrize(
    "options", [{"sr": 16000}, {"mono": False}, {"max_decode_bytes": 1 << 20}], ids=str
)
def test_gaps_in_a_file_with_no_pictures(backend, options):
    data = film("webm libopus", HALF_SECOND_GAPS, 0)
    assert_heard(data, backend, [0, 1, 1.5, 2.2, 2.7, 3], **options)


def test_small_losses_do_not_add_up(backend):
    audio, rate = load(film("mkv pcm_s16le", "PTS*1.5"), backend)
    assert len(audio) / rate == pytest.approx(3, abs=0.15)


def test_jitter_changes_nothing(backend):
    audio, _ = load(film("mkv pcm_s16le", "PTS+0.07*sin(3*T)^2/TB"), backend)
    np.testing.assert_array_equal(audio, load(film("mkv pcm_s16le"), backend)[0])


@pytest.mark.parametrize("kind", ["mkv flac", "ts aac"])
def test_the_clock_starts_with_the_first_picture(backend, kind):
    data = film(kind, "PTS+1/TB", options="-output_ts_offset 3600")
    assert_heard(data, backend, [1, 3], max_duration_s=4)


def test_sound_before_the_first_picture_is_kept(backend):
    data = film("mkv flac", options="-vf setpts=PTS+1/TB -vsync passthrough")
    assert_heard(data, backend, [0, 2])


@pytest.mark.parametrize("offset", [0, 3600])
def test_a_splice_is_no_gap_but_a_gap_after_it_is(backend, offset):
    options = f"-pes_payload_size 0 -output_ts_offset {offset}"
    data = film("ts mp2", picture_seconds=2)
    data += film("ts mp2", "PTS+gte(T,1)/TB", 3, options)
    audio, rate = load(data, backend)
    assert len(audio) / rate == pytest.approx(5, abs=0.1)


def test_a_long_gap_is_no_splice_if_the_pictures_go_on(backend):
    data = film("ts mp2", "PTS+12*gte(T,1)/TB", 14, "-pes_payload_size 0")
    assert_heard(data, backend, [0, 1, 13, 14])


def test_a_format_that_stores_no_times_has_no_gaps(backend):
    parts = encode("adts", rate=16000), encode("adts")
    length = sum(len(load(part, backend, 16000)[0]) for part in parts)
    assert len(load(b"".join(parts), backend, 16000)[0]) == pytest.approx(length, abs=2)


@pytest.mark.parametrize("stamps", ["PTS+1e6/TB", "PTS+1e6*gte(T,1)/TB"])
def test_silence_counts_towards_the_limits(backend, stamps, monkeypatch):
    data = film("mkv flac", stamps, options="-max_interleave_delta 0")
    with pytest.raises(ValueError, match="VLLM_MAX_AUDIO_DECODE_DURATION_S"):
        load(data, backend, max_duration_s=10)
    with pytest.raises(ValueError, match="VLLM_MAX_AUDIO_DECODE_BYTES"):
        load(data, backend, max_decode_bytes=1 << 20)
    monkeypatch.setattr(clock, "_MAX_SILENT_SAMPLES", 1 << 22)
    with pytest.raises(ValueError, match="gaps between its timestamps"):
        load(data, backend)
