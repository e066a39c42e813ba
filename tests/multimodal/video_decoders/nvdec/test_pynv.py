# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""`backend: pynvvideocodec`, whose decoders are the library's."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from vllm.multimodal.loading.fallbacks import BackendRefusal
from vllm.multimodal.video_decoders.job import Job, Sample
from vllm.multimodal.video_decoders.libraries import pynv
from vllm.multimodal.video_decoders.nvdec import backend
from vllm.multimodal.video_decoders.planning.index import build_index
from vllm.utils.mem_constants import MiB_bytes

from ..clips import assert_close, decode_all, encode, load

PYNV = {"backend": "pynvvideocodec", "fallback": False}
WANTED = [0, 9, 22, 39]
# Neighbours differ in size, only in the crop, or only in how many references they keep.
SEQUENCES = [
    {"size": (640, 368), "params": "ref=1:bframes=0"},
    {"size": (640, 368), "params": "ref=6:bframes=5"},
    {"size": (640, 360)},
    {"size": (636, 364)},
    {"size": (360, 640), "params": "keyint=10"},
    {"size": (1280, 720), "preset": "ultrafast"},
    {"size": (320, 240), "params": "ref=6:bframes=5"},
]


@pytest.fixture(autouse=True)
def fresh_pool(monkeypatch):
    monkeypatch.setattr(backend, "_pool", None)


def choice(slot_mib=266, **options):
    index = build_index(encode(frames=2, **options))
    job = Job(index, lambda t, _: Sample(t.source, [0], t))
    return pynv.PYNV.choose(job, slot_mib * MiB_bytes)


def test_ordinary_clips_of_a_codec_share_decoders():
    key = choice(size=(640, 360)).key
    assert choice(size=(360, 640), params="ref=6").key == key
    assert choice(size=(640, 360), codec="hevc").key != key
    assert not choice(size=(640, 360)).is_exact
    assert choice(size=(2048, 64)).is_exact
    assert choice(size=(640, 360), slot_mib=128).is_exact


def test_what_the_library_would_rescale_is_refused():
    with pytest.raises(BackendRefusal, match="odd width"):
        choice(codec="vp9", size=(193, 161))


@pytest.mark.gpu
@pytest.mark.parametrize("codec", ["h264", "hevc"])
def test_one_decoder_of_the_library_gives_every_sequence_rightly(monkeypatch, codec):
    library, built = pynv.load_library(), []
    create = library.CreateDecoder
    monkeypatch.setattr(
        library, "CreateDecoder", lambda **given: built.append(1) or create(**given)
    )
    clips = [encode(codec, **options) for options in SEQUENCES]
    for data in [*clips, *reversed(clips)]:
        frames, metadata = load(data, WANTED, **PYNV, hw_decoders=1)
        assert metadata["video_backend"] == "pynvvideocodec"
        np.testing.assert_array_equal(frames, decode_all(data)[WANTED])
    # The first was for the trial.
    assert len(built) == 2


@pytest.mark.gpu
def test_concurrent_clips_of_mixed_kinds_get_their_own_frames():
    clips = [encode(**options) for options in SEQUENCES[:5]]
    clips += [encode("vp9", g=10), encode("hevc", pix_fmt="yuv420p10le"), encode()]
    expected = [decode_all(data)[WANTED] for data in clips]

    def check(number):
        which = number * 3 % len(clips)
        assert_close(load(clips[which], WANTED, **PYNV)[0], expected[which])

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(check, range(64)))


def test_a_library_that_cannot_load_is_the_servers_fault(monkeypatch):
    def missing():
        raise ImportError("libnvcuvid.so.1")

    monkeypatch.setattr(pynv, "PYNV", replace(pynv.PYNV, load=missing))
    with pytest.raises(ImportError, match="libnvcuvid"):
        load(encode(), [3], backend="pynvvideocodec")
