# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""DeepStream's frames count against the front end's GPU budget."""

import numpy as np

from vllm.multimodal import gpu_ipc_memory
from vllm.multimodal.video import VideoBackend
from vllm.multimodal.video_decoders.deepstream import DeepStreamVideoBackendMixin
from vllm.multimodal.video_decoders.libraries import deepstream as deepstream_indexed
from vllm.utils.mem_constants import MiB_bytes

from ..clips import encode


def test_deepstreams_frames_are_leased(monkeypatch):
    """Of the lease alone: the library is replaced, so this says nothing of it."""
    pool, leased = gpu_ipc_memory.MultiModalGPUMemoryPool(MiB_bytes), []

    def decode_indices(data, indices, source, **options):
        leased.append(pool.total_bytes - pool.available_bytes)
        return np.zeros((4, 160, 192, 3), np.uint8), indices

    monkeypatch.setattr(deepstream_indexed, "check_card", lambda *_: None)
    monkeypatch.setattr(DeepStreamVideoBackendMixin, "decode_indices", decode_indices)
    monkeypatch.setattr(gpu_ipc_memory, "_GLOBAL_POOL", pool)
    frames, _ = VideoBackend.load_bytes(encode(), 4, backend="deepstream")
    assert leased == [frames.nbytes]
    assert pool.available_bytes == pool.total_bytes
