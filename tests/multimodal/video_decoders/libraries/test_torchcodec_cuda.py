# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""torchcodec with `device: cuda`: reserved for, leased, and true to the CPU."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from vllm.benchmarks.media_measure import GpuMemory
from vllm.config.multimodal import MultiModalConfig
from vllm.multimodal import gpu_ipc_memory
from vllm.multimodal.media import ImageMediaIO, VideoMediaIO
from vllm.multimodal.prepare.fit import FrameFit, offering_frame_fit
from vllm.utils.mem_constants import GiB_bytes, MiB_bytes

from ...waiting import until
from ..clips import assert_close, encode

CUDA = {"backend": "torchcodec", "device": "cuda"}
gpu = pytest.mark.gpu


@pytest.fixture(autouse=True)
def restore_process_state(monkeypatch):
    for name in ("_GLOBAL_POOL", "_API_PROCESS_COUNT", "_FRAMES_STAY_ON_GPU"):
        monkeypatch.setattr(gpu_ipc_memory, name, getattr(gpu_ipc_memory, name))


def video_io(size=(576, 1024), frames=4, **options):
    with offering_frame_fit(lambda: FrameFit(lambda *_: size, "bicubic")):
        return VideoMediaIO(ImageMediaIO(), frames, **options)


def reserved_bytes(budget_gb, **video):
    config = MultiModalConfig(
        mm_ipc_gpu_memory_gb=budget_gb, media_io_kwargs={"video": video}
    )
    total = 80 * GiB_bytes
    return total - gpu_ipc_memory.reserve_mm_ipc_gpu_memory(total, config)


@pytest.mark.parametrize("backend", ["opencv", "pyav", "auto", "pynvvideocodec"])
def test_device_is_an_error_for_other_backends(backend):
    with pytest.raises(ValueError, match="device is not supported"):
        video_io(backend=backend, device="cuda").load_bytes(encode())


def test_device_is_out_of_a_requests_reach():
    assert VideoMediaIO.merge_kwargs({}, CUDA) == {"backend": "torchcodec"}


def test_try_acquire_leaves_room_and_never_waits():
    pool = gpu_ipc_memory.MultiModalGPUMemoryPool(100)
    with pool.try_acquire(50, keep_free=50):
        assert pool.try_acquire(1, keep_free=50) is None
        assert pool.available_bytes == 50


def test_try_acquire_does_not_overtake_a_waiting_lease():
    pool = gpu_ipc_memory.MultiModalGPUMemoryPool(100)
    with ThreadPoolExecutor(1) as threads, pool.acquire(30):
        threads.submit(pool.acquire, 80)
        until(lambda: len(pool._queue) == 1)
        assert pool.try_acquire(10) is None


@gpu
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"colorspace": "bt709", "color_range": "pc"},
        {"codec": "hevc", "pix_fmt": "yuv420p10le"},
        {"matrix": (0, 1, -1, 0)},
    ],
    ids=str,
)
def test_host_frames_match_the_cpu_decoder(options):
    pool = gpu_ipc_memory.maybe_init_mm_gpu_ipc_pool(0.5)
    data = encode(frames=12, size=(640, 360), **options)
    frames, metadata = video_io((160, 288), **CUDA).load_bytes(data)
    expected, _ = video_io((160, 288), backend="pyav").load_bytes(data)
    assert metadata["video_backend"] == "torchcodec"
    assert frames.device.type == "cpu"
    assert_close(frames.numpy(), expected)
    assert pool.available_bytes == pool.total_bytes


@gpu
@pytest.mark.parametrize("codec", ["h264", "mpeg4"], ids=["nvdec", "fallback"])
def test_frames_on_the_gpu_are_leased_while_any_view_lives(codec):
    pool = gpu_ipc_memory.maybe_init_mm_gpu_ipc_pool(0.5, processor_on_gpu=True)
    frames, _ = video_io((80, 96), **CUDA).load_bytes(encode(codec))
    expected, _ = video_io((80, 96), backend="pyav").load_bytes(encode(codec))
    assert frames.is_cuda
    assert_close(frames.cpu().numpy(), expected)
    view = frames[1:]
    del frames
    gc.collect()
    assert pool.total_bytes - pool.available_bytes == expected.nbytes
    del view
    assert pool.available_bytes == pool.total_bytes


@gpu
def test_frames_go_through_the_host_when_the_pool_is_half_full():
    gpu_ipc_memory.maybe_init_mm_gpu_ipc_pool(1 / 1024, processor_on_gpu=True)
    loader = video_io((80, 96), 10, **CUDA)
    held = [loader.load_bytes(encode())[0] for _ in range(4)]
    assert [frames.is_cuda for frames in held] == [True, True, False, False]
    assert torch.equal(held[0].cpu(), held[3])


@gpu
def test_sixteen_4k_requests_stay_inside_the_reservation():
    """Where NVML names no process, run this with nothing else on the card."""
    gpu_ipc_memory.maybe_init_mm_gpu_ipc_pool(0.5)
    data = encode(frames=24, size=(3840, 2160), preset="superfast", g=12)
    loader, memory = video_io(frames=16, **CUDA), GpuMemory()
    with memory.watch(), ThreadPoolExecutor(16) as threads:
        videos = list(threads.map(loader.load_bytes, [data] * 32))
    assert {metadata["video_backend"] for _, metadata in videos} == {"torchcodec"}
    assert all(np.array_equal(video[0], videos[0][0]) for video in videos)
    print(memory.peak_mib, "MiB of", reserved_bytes(0.5, **CUDA) // MiB_bytes)
    assert memory.peak_mib * MiB_bytes <= reserved_bytes(0.5, **CUDA)
