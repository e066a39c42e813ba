# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The planned CPU decoder: its threads, and its way around a misleading file."""

import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from vllm.multimodal.loading.fallbacks import BackendRefusal, FallbackReason
from vllm.multimodal.video import VideoBackend, VideoTargetMetadata
from vllm.multimodal.video_decoders.cpu.sequential import decode_sequentially
from vllm.multimodal.video_decoders.cpu.threads import CpuThreads
from vllm.multimodal.video_decoders.errors import IndexMismatchError
from vllm.multimodal.video_decoders.fallback import decode_or_fall_back
from vllm.multimodal.video_decoders.job import make_sampler
from vllm.multimodal.video_decoders.planning.index import build_index
from vllm.multimodal.video_decoders.pyav import decode_on_cpu

from .backends import CPU_BACKENDS
from .clips import decode_all, encode, load


@pytest.mark.parametrize(
    "options",
    [{}, {"colorspace": "bt709"}, {"color_range": "pc"}, {"pix_fmt": "yuv420p10le"}],
    ids=str,
)
def test_frames_and_metadata_equal_opencvs(options):
    data = encode(**options)
    frames, metadata = VideoBackend.load_bytes(data, 7, backend="pyav")
    expected, expected_metadata = VideoBackend.load_bytes(data, 7)
    assert expected_metadata["video_backend"] == "opencv"
    np.testing.assert_array_equal(frames, expected)
    assert metadata == {**expected_metadata, "video_backend": "pyav"}


def test_decoding_from_the_start_gives_the_same_frames():
    sampler = make_sampler(VideoBackend, VideoTargetMetadata(4, -1, 300), {})
    frames, source, _, valid = decode_sequentially(encode(), sampler)
    assert (source, valid) == ((40, 25.0, 1.6), [0, 13, 26, 39])
    np.testing.assert_array_equal(frames, decode_all(encode())[valid])


@pytest.mark.parametrize("backend", [b for b in CPU_BACKENDS if b != "opencv"])
@pytest.mark.parametrize("codec", ["h264", "mpeg4"])
def test_false_keyframe_flags_are_not_believed(codec, backend):
    """An MP4 without a sync table calls every frame a keyframe."""
    data = encode(codec, g=20, bf=0)
    frames, _ = load(data.replace(b"stss", b"free"), [7, 33], backend=backend)
    np.testing.assert_array_equal(frames, decode_all(data)[[7, 33]])


def test_headers_given_once_reach_later_runs():
    data = encode(container="h264", params="keyint=10:bframes=0")
    headers = data[: data.index(b"\0\0\1\6")]
    once = headers + data.replace(headers.rstrip(b"\0"), b"")
    assert len(once) < len(data)
    assert build_index(once).keyframes == [0, 10, 20, 30]
    frames, _ = load(once, [35], backend="pyav")
    np.testing.assert_array_equal(frames, decode_all(data)[[35]])


def test_the_index_does_not_hold_the_packets():
    data = encode(container="mpegts", size=(640, 360), frames=20, qp=1) * 20
    tracemalloc.start()
    index = build_index(data)
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(index.frame_packets) == 400
    assert held < len(data) / 50


def test_threads_never_exceed_the_cores():
    threads, lock, busy, peak = CpuThreads(4), threading.Lock(), 0, 0

    def work(task, count):
        nonlocal busy, peak
        with lock:
            busy += count
            peak = max(peak, busy)
        time.sleep(0.002)
        with lock:
            busy -= count
        return count

    assert threads.run(work, ["alone"]) == [4]
    with ThreadPoolExecutor(8) as requests:
        list(requests.map(lambda n: threads.run(work, range(n % 5 + 1)), range(40)))
    assert peak == 4


def test_a_failed_task_returns_its_cores():
    threads = CpuThreads(2)
    with pytest.raises(ZeroDivisionError):
        threads.run(lambda task, _: 1 / task, range(50))
    assert threads.run(lambda _, count: count, ["alone"]) == [2]


@pytest.mark.parametrize(
    ("error", "reason"),
    [
        (BackendRefusal("codec h264"), FallbackReason.FORMAT),
        (IndexMismatchError("a packet is lost"), FallbackReason.STREAM),
        (torch.OutOfMemoryError(), FallbackReason.MEMORY),
    ],
)
def test_a_backend_that_gives_up_leaves_the_video_to_pyav(error, reason):
    def decode(index):
        raise error

    data = encode()
    sampler = make_sampler(VideoBackend, VideoTargetMetadata(2, -1, 300), {})
    video = decode_or_fall_back("other", data, sampler, decode)
    assert (video.backend, video.fell_back.reason) == ("pyav", reason)
    np.testing.assert_array_equal(video.frames, decode_on_cpu(data, sampler).frames)
    # A ValueError is the request's fault, and a lack of memory is not.
    kind = type(error) if reason is FallbackReason.MEMORY else ValueError
    with pytest.raises(kind):
        decode_or_fall_back("other", data, sampler, decode, fallback=False)
