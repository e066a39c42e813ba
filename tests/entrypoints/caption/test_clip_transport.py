# SPDX-License-Identifier: Apache-2.0
"""Clips stay on the GPU by default, but only where that is known to work."""

import asyncio
import re

import pytest

from vllm.entrypoints.launchers import clip_transport
from vllm.entrypoints.launchers.clip_transport import (
    cuda_ipc_fault,
    with_clip_transport,
)
from vllm.entrypoints.launchers.video_defaults import Machine

from .harness import pretend_gpus

MACHINE = Machine(16, ("GPU-0", "GPU-1"), 80 << 30, is_cpu=False)


def transport(given, machine=MACHINE):
    options = asyncio.run(with_clip_transport({"model": "m"} | given, machine, {}))
    return options.get("mm_tensor_ipc")


def video(**options):
    return {"media_io_kwargs": {"video": options}}


def test_the_check_passes_for_memory_that_torch_can_share():
    assert asyncio.run(cuda_ipc_fault({}, "cpu")) is None


def test_the_check_says_why_it_failed():
    fault = asyncio.run(cuda_ipc_fault({"CUDA_VISIBLE_DEVICES": "-1"}))
    assert re.match("RuntimeError: .*(CUDA|NVIDIA)", fault)


def test_a_check_that_hangs_has_failed(monkeypatch):
    monkeypatch.setattr(clip_transport, "_CHECK_SECONDS", 0)
    assert "did not end" in asyncio.run(cuda_ipc_fault({}, "cpu"))


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, "torch_shm"),
        (video(backend="torchcodec", device="cuda"), "torch_shm"),
        (video(video_backend="pynvvideocodec"), "torch_shm"),
        ({"device_ids": [1]}, None),
        ({"device_ids": ["GPU-1"]}, None),
        ({"mm_tensor_ipc": "direct_rpc"}, "direct_rpc"),
        ({"mm_tensor_ipc": "torch_shm", "device_ids": [1]}, "torch_shm"),
        ({"data_parallel_size": 2}, None),
        ({"tensor_parallel_size": 2}, None),
        ({"distributed_executor_backend": "mp"}, None),
        ({"mm_ipc_gpu_memory_gb": 0}, None),
        ({"mm_processor_device": "cpu"}, None),
        (video(backend="pyav"), None),
        (video(backend="torchcodec"), None),
    ],
)
def test_the_default_needs_cuda_ipc_and_a_use_for_it(monkeypatch, given, expected):
    pretend_gpus(monkeypatch, 2)
    monkeypatch.setenv("FAKE_NO_IPC", "GPU-1")
    assert transport(given) == expected


def test_the_default_never_keeps_a_server_from_starting(monkeypatch):
    pretend_gpus(monkeypatch, 2)
    assert transport({}, Machine(16)) is None
    monkeypatch.setenv("VLLM_WORKER_MULTIPROC_METHOD", "fork")
    assert transport({}) is None
