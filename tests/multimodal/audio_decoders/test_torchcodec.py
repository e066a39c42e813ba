# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""torchcodec's blocks add up to what the other decoders give."""

import os
from pathlib import Path

import av
import numpy as np
import pytest
import regex as re
from torchcodec.decoders import AudioDecoder

from .backends import BACKENDS
from .tracks import (
    AMPLITUDE,
    amplitude,
    encode,
    load,
    run_fresh,
)


@pytest.mark.parametrize("sr", [None, 16000])
@pytest.mark.parametrize("muxer", ["ipod", "mp3", "flac", "ogg", "wav", "mpegts"])
def test_torchcodec_agrees_with_its_own_whole_file_decoder(muxer, sr):
    data = encode(muxer, "-c:a aac" * (muxer == "mpegts"))
    whole = AudioDecoder(data, sample_rate=sr).get_all_samples().data.numpy()
    # A low limit makes small blocks.
    audio, _ = load(data, "torchcodec", sr, mono=False, max_decode_bytes=1 << 20)
    np.testing.assert_array_equal(audio, whole)


def test_torchcodec_needs_neither_pyav_nor_soundfile(tmp_path):
    (path := tmp_path / "a.m4a").write_bytes(encode("ipod"))
    script = """
import sys
sys.modules["av"] = sys.modules["soundfile"] = None
import numpy
from vllm.multimodal.media.audio import load_audio
audio, rate = load_audio(sys.argv[1], sr=16000, backend="torchcodec")
numpy.save(sys.argv[2], audio)
"""
    run_fresh(script, path, tmp_path / "out.npy")
    audio = np.load(tmp_path / "out.npy")
    assert len(audio) == pytest.approx(32000, abs=400)
    assert amplitude(audio, 16000, 1) == pytest.approx(AMPLITUDE / 2, rel=0.05)


def test_torchcodec_and_pyav_are_bit_exact_on_one_ffmpeg(tmp_path):
    bundled = Path(av.__file__).parent.with_name("av.libs")
    if not bundled.is_dir():
        pytest.skip("needs the FFmpeg of a Linux PyAV wheel")
    for library in bundled.iterdir():
        if match := re.match(r"(lib(av|sw)\w+)-\w+(\.so\.\d+)", library.name):
            (tmp_path / (match[1] + match[3])).symlink_to(library)
    files = []
    for muxer, codec in [("ipod", "aac"), ("adts", "aac"), ("ogg", "libvorbis")]:
        for channels in (1, 2):
            files.append(tmp_path / f"{channels}.{muxer}")
            files[-1].write_bytes(encode(muxer, f"-c:a {codec}", channels=channels))
    script = """
import sys, numpy
from vllm.multimodal.media.audio import load_audio
for path in sys.argv[1:]:
    for mono in (False, True):
        one, other = (
            load_audio(path, sr=None, mono=mono, backend=backend)[0]
            for backend in ("torchcodec", "pyav")
        )
        assert one.shape[-1] >= 88200 and numpy.array_equal(one, other), path
"""
    env = os.environ | {"LD_LIBRARY_PATH": f"{tmp_path}:{bundled}"}
    run_fresh(script, *files, env=env)


def test_an_error_gives_its_cause_and_no_place_in_torchcodec_s_source():
    data = bytearray(encode("mpegts", "-c:a ac3", seconds=20))
    data[100_000:300_000] = bytes(200_000)
    with pytest.raises(ValueError, match=r"decode it \(Could not read frame [^/]*\)"):
        load(bytes(data), "torchcodec")


def test_the_other_tests_cover_it_too():
    assert BACKENDS == ["auto", "torchcodec", "pyav", "soundfile"]
