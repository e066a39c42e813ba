# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""torchcodec with `device: cuda` is reserved for, and gives its lease back."""

import io

import av
import numpy as np
import pytest

from vllm.config.multimodal import MultiModalConfig
from vllm.multimodal import gpu_ipc_memory
from vllm.multimodal.video import VideoBackend
from vllm.platforms import current_platform
from vllm.utils.mem_constants import GiB_bytes

CUDA = {"backend": "torchcodec", "device": "cuda"}


def grey_clip():
    with av.open(file := io.BytesIO(), "w", "mp4") as container:
        stream = container.add_stream("libx264", 25, width=192, height=160)
        picture = av.VideoFrame.from_ndarray(np.full((160, 192, 3), 128, np.uint8))
        for frame in [picture] * 10 + [None]:
            container.mux(stream.encode(frame))
    return file.getvalue()


@pytest.mark.parametrize(
    ("video", "uses_gpu"),
    [
        (CUDA, True),
        (CUDA | {"device": "cuda:1"}, True),
        (CUDA | {"device": "cpu"}, False),
        ({"backend": "torchcodec"}, False),
    ],
)
def test_the_engine_sets_memory_aside(video, uses_gpu):
    config = MultiModalConfig(media_io_kwargs={"video": video})
    assert config.use_gpu_video_backend() == uses_gpu
    total = 80 * GiB_bytes
    assert (gpu_ipc_memory.reserve_mm_ipc_gpu_memory(total, config) < total) == uses_gpu


@pytest.mark.gpu
@pytest.mark.skipif(not current_platform.is_cuda(), reason="needs an NVIDIA GPU")
def test_frames_come_to_the_host_and_the_lease_ends(monkeypatch):
    monkeypatch.setattr(gpu_ipc_memory, "_GLOBAL_POOL", None)
    monkeypatch.setattr(gpu_ipc_memory, "_FRAMES_STAY_ON_GPU", True, raising=False)
    pool = gpu_ipc_memory.maybe_init_mm_gpu_ipc_pool(0.5)
    frames, _ = VideoBackend.load_bytes(grey_clip(), 4, **CUDA)
    assert frames.is_cpu and frames.shape == (4, 160, 192, 3)
    np.testing.assert_allclose(frames, 128, atol=2)
    assert pool.available_bytes == pool.total_bytes
