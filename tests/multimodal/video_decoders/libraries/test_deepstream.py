# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""DeepStream gives the index's frames in the CPU's colours, or falls back."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from vllm.multimodal import gpu_ipc_memory
from vllm.multimodal.video_decoders.deepstream import DeepStreamVideoBackendMixin
from vllm.multimodal.video_decoders.libraries import deepstream as deepstream_indexed

from ...gpu import gpu_memory_load
from ..clips import decode_all, encode, load, remux

WANTED = [0, 3, 3, 17, 26, 39]
BT709 = {"colorspace": "bt709", "color_primaries": "bt709", "color_trc": "bt709"}
BT601 = dict.fromkeys(BT709, "smpte170m")
TAKEN = [
    {},
    {"g": 8},
    {"g": 8, "container": "flv"},
    {"size": (322, 242)},
    {"color_range": "pc"},
    BT709,
    BT601,
    BT601 | {"color_range": "pc"},
    BT709 | {"color_range": "pc"},
    BT709 | {"color_trc": "iec61966-2-1"},
    {"codec": "hevc", "g": 8},
    {"codec": "hevc", "g": 8, "params": "open-gop=0"} | BT709,
    {"codec": "hevc", "color_range": "pc"},
]


def assert_near(frames, data, wanted=WANTED):
    """It rounds in another way than FFmpeg, so the mean is above NVDEC's 0.5."""
    error = np.abs(frames.astype(np.int16) - decode_all(data)[wanted])
    assert error.mean(axis=(1, 2, 3)).max() <= 0.75
    assert np.percentile(error, 99) <= 2


@pytest.fixture(autouse=True)
def without_a_budget(monkeypatch):
    monkeypatch.setattr(gpu_ipc_memory, "_GLOBAL_POOL", None)


@pytest.fixture
def calls(monkeypatch):
    """FFmpeg takes the library's place, which proves nothing about the library."""
    made = []

    def decode_indices(stream, places, source, **options):
        made.append(places)
        return decode_all(stream)[places], places

    monkeypatch.setattr(deepstream_indexed, "check_card", lambda *_: None)
    monkeypatch.setattr(DeepStreamVideoBackendMixin, "decode_indices", decode_indices)
    return made


@pytest.fixture
def library():
    pytest.importorskip("nvidia.deepstream_videodecode")


@pytest.mark.parametrize("options", TAKEN, ids=str)
def test_the_bare_stream_has_the_wanted_frames_at_the_places_asked_for(calls, options):
    frames, metadata = load(data := encode(**options), WANTED, backend="deepstream")
    assert metadata["video_backend"] == "deepstream"
    np.testing.assert_array_equal(frames, decode_all(data)[WANTED])


def test_an_edit_list_and_a_rotation_are_applied(calls):
    data = remux(encode(g=8), "mp4", hide_frames=5)
    for clip in (data, encode(matrix=(0, 1, -1, 0))):
        frames, _ = load(clip, [0, 20], backend="deepstream")
        np.testing.assert_array_equal(frames, load(clip, [0, 20], backend="pyav")[0])
    assert len(calls) == 2


def test_runs_share_a_call_as_far_as_the_budget_goes(calls, monkeypatch):
    pool = gpu_ipc_memory.MultiModalGPUMemoryPool(4 * 192 * 160 * 3)
    monkeypatch.setattr(gpu_ipc_memory, "_GLOBAL_POOL", pool)
    frames, _ = load(data := encode(g=8), WANTED, backend="deepstream")
    assert len(calls) == 2 and max(map(len, calls)) <= 4
    np.testing.assert_array_equal(frames, decode_all(data)[WANTED])
    _, metadata = load(encode(), WANTED, backend="deepstream")
    assert "too large for --mm-ipc-gpu-memory-gb" in metadata["video_backend"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"codec": "vp9"}, "codec vp9"),
        ({"codec": "hevc", "pix_fmt": "yuv420p10le"}, "pixel format yuv420p10le"),
        ({"color_trc": "arib-std-b67"}, "HDR video"),
        ({"colorspace": "bt709"}, "colour tags"),
        ({"colorspace": "bt2020nc"}, "colour tags"),
        (BT709 | {"colorspace": "unknown"}, "colour tags"),
        (BT709 | {"color_primaries": "smpte432"}, "colour tags"),
        ({"g": 8, "params": "open-gop=1"}, "a stream where some packets give no"),
    ],
    ids=str,
)
def test_what_it_would_misread_falls_back(calls, options, cause):
    _, metadata = load(encode(**options), WANTED, backend="deepstream")
    assert f"fallback from deepstream: {cause}" in metadata["video_backend"]
    assert not calls


def test_a_lost_picture_is_noticed(calls, monkeypatch):
    def lose_the_first(stream, places, source, **options):
        pictures = decode_all(stream)[1:]
        return pictures[[n for n in places if n < len(pictures)]], places

    monkeypatch.setattr(DeepStreamVideoBackendMixin, "decode_indices", lose_the_first)
    frames, metadata = load(data := encode(), [1, 5], backend="deepstream")
    assert "too few pictures" in metadata["video_backend"]
    np.testing.assert_array_equal(frames, decode_all(data)[[1, 5]])


@pytest.mark.gpu
@pytest.mark.parametrize("options", TAKEN, ids=str)
def test_the_library_gives_the_cpus_pictures(library, options):
    frames, metadata = load(data := encode(**options), WANTED, backend="deepstream")
    assert metadata["video_backend"] == "deepstream"
    assert_near(frames, data)


@pytest.mark.gpu
def test_unlike_clips_at_once_get_their_own_frames_and_colours(library):
    load(encode(), WANTED, backend="deepstream")
    clips = [encode(**options) for options in TAKEN[:6] + TAKEN[-2:]] * 6

    def check(data):
        frames, metadata = load(data, WANTED, backend="deepstream")
        assert metadata["video_backend"] == "deepstream"
        assert_near(frames, data)

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(check, clips))


@pytest.mark.gpu
def test_deepstreams_mixed_load_stays_inside_the_reservation(library):
    """Where NVML names no process, run this with nothing else on the card."""
    output = subprocess.check_output(
        [sys.executable, "-m", gpu_memory_load.__name__, "deepstream", "1"],
        cwd=Path(__file__).parents[__package__.count(".") + 1],
        text=True,
    )
    print(line := output.splitlines()[-1])
    result = json.loads(line)
    assert "deepstream" in result["decoders"]
    assert result["leased"] == 0
    assert result["peak_mib"] <= result["reserved_mib"]
