# SPDX-License-Identifier: Apache-2.0
"""Every backend must read every file of tools/corpus rightly."""

import json
import os
import subprocess
import sys
from pathlib import Path

import av
import pytest
from av.video.frame import PictureType
from corpus import check_corpus

from vllm.multimodal import gpu_ipc_memory
from vllm.platforms import current_platform

ON_GPU = [
    pytest.mark.gpu,
    pytest.mark.skipif(not current_platform.is_cuda(), reason="needs an NVIDIA GPU"),
]
# NVDEC on any card since Pascal takes these, so a fallback would hide a fault.
MUST_NOT_FALL_BACK = """
h264_bt709.mp4 h264_untagged.mp4 h264_full_range.mp4 hevc_open_gop.mp4 hevc_10bit.mp4
vp9_full_range.webm vp9_10bit.webm vp9_two_pass.webm rotate_90.mp4 mirrored.mp4
cropped.mp4 vfr.mkv edit_list.mp4 segment.ts joined_late.ts stream.flv camera.h264
h264.avi open_gop.ts spliced.ts trimmed_hevc.mp4 truncated.mp4 wrapped.mp4
"""
BEYOND_LIBSNDFILE = """
alac.m4a memo.m4a surround.m4a radio.aac browser.webm video_aac.mp4 video_pcm.mov
segment_0s.ts segment_599s.ts segment_3600s.ts streamed.mp3 joined.mp3
"""


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    """VLLM_TEST_CORPUS names a ready-made one, for a machine without ffmpeg."""
    if ready := os.environ.get("VLLM_TEST_CORPUS"):
        return Path(ready)
    folder = tmp_path_factory.mktemp("corpus")
    script = Path(check_corpus.__file__).with_name("make_corpus.py")
    subprocess.run([sys.executable, script, folder], check=True)
    return folder


def judge(corpus, kind, options):
    """Each file's result, and the verdicts that are not right."""
    manifest = json.loads((corpus / "manifest.json").read_text())
    results, wrong = {}, []
    for entry in manifest["files"]:
        if entry["kind"] == kind:
            result = check_corpus.load_with_vllm(kind, corpus / entry["file"], options)
            results[Path(entry["file"]).name] = result
            verdict = check_corpus.judge(entry, result, manifest)
            wrong += [verdict] * (verdict.outcome != check_corpus.RIGHT)
    return results, wrong


@pytest.mark.parametrize(
    "options",
    [
        {"backend": "opencv"},
        {"backend": "pyav"},
        {"backend": "auto"},
        {"backend": "torchcodec"},
        {"backend": "torchcodec", "seek_mode": "approximate"},
    ],
    ids=str,
)
def test_video_on_the_cpu(corpus, options):
    results, wrong = judge(corpus, "video", options)
    assert len(results) == 78
    assert not wrong


@pytest.mark.parametrize(
    ("options", "decoder"),
    [
        pytest.param({"backend": "pynvvideocodec"}, "pynvvideocodec", marks=ON_GPU),
        pytest.param({"backend": "auto"}, "nvdec", marks=ON_GPU),
        pytest.param(
            {"backend": "torchcodec", "device": "cuda"}, "torchcodec", marks=ON_GPU
        ),
    ],
    ids=str,
)
def test_video_on_the_gpu(corpus, monkeypatch, options, decoder):
    pool = gpu_ipc_memory.MultiModalGPUMemoryPool(1 << 29)
    monkeypatch.setattr(gpu_ipc_memory, "_GLOBAL_POOL", pool)
    results, wrong = judge(corpus, "video", options)
    assert not wrong
    decoders = {name: results[name].decoder for name in MUST_NOT_FALL_BACK.split()}
    assert decoders == dict.fromkeys(decoders, decoder)


@pytest.mark.gpu
def test_video_on_deepstream(corpus):
    pytest.importorskip("nvidia.deepstream_videodecode")
    results, wrong = judge(corpus, "video", {"backend": "deepstream"})
    assert not wrong
    taken = [n for n, r in results.items() if getattr(r, "decoder", "") == "deepstream"]
    print(f"DeepStream decoded {len(taken)} of {len(results)}")
    assert {"h264_bt709.mp4", "rotate_90.mp4", "edit_list.mp4"} <= set(taken)


@pytest.mark.parametrize("backend", ["auto", "torchcodec", "pyav"])
def test_audio(corpus, backend):
    results, wrong = judge(corpus, "audio", {"audio_backend": backend})
    assert len(results) == 31
    assert not wrong


def test_soundfile_is_right_or_suggests_another_backend(corpus):
    _, wrong = judge(corpus, "audio", {"audio_backend": "soundfile"})
    assert sorted(Path(verdict.file).name for verdict in wrong) == sorted(
        BEYOND_LIBSNDFILE.split()
    )
    for verdict in wrong:
        assert verdict.outcome == check_corpus.REFUSED
        assert "try the torchcodec or pyav backend" in verdict.detail


@pytest.mark.parametrize("name", ["h264_bt709.mp4", "h264.avi"])
def test_a_clip_that_claims_b_frames_has_them(corpus, name):
    with av.open(next(corpus.rglob(name))) as clip:
        assert PictureType.B in {frame.pict_type for frame in clip.decode(video=0)}


def test_the_judge_notices_planted_faults(corpus):
    manifest = json.loads((corpus / "manifest.json").read_text())
    outcomes = [verdict.outcome for verdict in check_corpus.self_test(corpus, manifest)]
    assert outcomes == [check_corpus.RIGHT] * 18
