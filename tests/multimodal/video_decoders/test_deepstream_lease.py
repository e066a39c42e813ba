# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""DeepStream's frames count against the front end's GPU budget."""

import sys
from types import SimpleNamespace

import numpy as np

from vllm.multimodal import gpu_ipc_memory
from vllm.multimodal.video import VideoBackend
from vllm.multimodal.video_decoders.deepstream import DeepStreamVideoBackendMixin
from vllm.utils.mem_constants import MiB_bytes


def test_deepstreams_frames_are_leased(monkeypatch):
    """Of the lease alone: the library is replaced, so this says nothing of it."""
    pool, leased = gpu_ipc_memory.MultiModalGPUMemoryPool(MiB_bytes), []
    library = SimpleNamespace(probe_metadata=lambda _: (50, 25, 2, 64, 48, "h264"))

    def decode_indices(data, indices, source, **options):
        leased.append(pool.total_bytes - pool.available_bytes)
        return np.zeros((4, 48, 64, 3), np.uint8), indices

    monkeypatch.setitem(sys.modules, "nvidia.deepstream_videodecode", library)
    monkeypatch.setattr(DeepStreamVideoBackendMixin, "decode_indices", decode_indices)
    monkeypatch.setattr(gpu_ipc_memory, "_GLOBAL_POOL", pool)
    frames, _ = VideoBackend.load_bytes(b"", 4, backend="deepstream")
    assert leased == [frames.nbytes]
    assert pool.available_bytes == pool.total_bytes
