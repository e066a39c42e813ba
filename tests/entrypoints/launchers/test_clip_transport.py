# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Clips stay on the GPU by default, but only where that is known to work."""

import asyncio
import copy
from pathlib import Path

import pytest
import regex as re

from tests.multimodal.tiny_models import write_model
from vllm.entrypoints.common.cli_args import make_arg_parser
from vllm.entrypoints.launchers import clip_transport
from vllm.entrypoints.launchers.clip_transport import (
    WHERE_USEFUL,
    cuda_ipc_fault,
    settle_clip_transport,
    with_clip_transport,
)
from vllm.entrypoints.launchers.video_defaults import Machine
from vllm.multimodal.gpu import transport as rules
from vllm.utils.argparse_utils import FlexibleArgumentParser

from .harness import pretend_gpus

MACHINE = Machine(16, ("GPU-0", "GPU-1"), 80 << 30, is_cpu=False)


def transport(given, machine=MACHINE):
    options = asyncio.run(with_clip_transport({"model": "m"} | given, machine, {}))
    return options.get("mm_tensor_ipc")


def test_the_check_passes_for_memory_that_torch_can_share():
    assert asyncio.run(cuda_ipc_fault({}, "cpu")) is None


def test_the_check_says_why_it_failed():
    fault = asyncio.run(cuda_ipc_fault({"CUDA_VISIBLE_DEVICES": "-1"}))
    assert re.match("RuntimeError: .*(CUDA|NVIDIA)", fault)


def test_a_check_that_hangs_has_failed(monkeypatch):
    monkeypatch.setattr(clip_transport.ipc_check, "CHECK_SECONDS", 0)
    assert "did not end" in asyncio.run(cuda_ipc_fault({}, "cpu"))


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, WHERE_USEFUL),
        ({"device_ids": [1]}, None),
        ({"device_ids": ["GPU-1"]}, None),
        ({"mm_tensor_ipc": "direct_rpc"}, "direct_rpc"),
        ({"mm_tensor_ipc": "torch_shm", "device_ids": [1]}, "torch_shm"),
        ({"data_parallel_size": 2}, None),
    ],
)
def test_the_default_needs_cuda_ipc(monkeypatch, given, expected):
    pretend_gpus(monkeypatch, 2)
    monkeypatch.setenv("FAKE_NO_IPC", "GPU-1")
    assert transport(given) == expected
    assert transport(given, Machine(16)) == given.get("mm_tensor_ipc")


@pytest.mark.parametrize(
    ("has_arena", "method", "expected"),
    [
        (True, "spawn", "torch_shm"),
        (False, "spawn", "direct_rpc"),
        # With this method, `torch_shm` would keep the server from starting.
        (True, "fork", "direct_rpc"),
    ],
)
def test_the_engines_own_rule_has_the_last_word(
    monkeypatch, has_arena, method, expected
):
    def keeps_frames_on_gpu(config):
        transport = config.model_config.multimodal_config.mm_tensor_ipc
        return has_arena and transport == "torch_shm"

    monkeypatch.setattr(rules, "keeps_frames_on_gpu", keeps_frames_on_gpu)
    monkeypatch.setenv("VLLM_WORKER_MULTIPROC_METHOD", method)
    write_model("Qwen3VL", model := Path("model").absolute())
    options = ["--model", str(model), "--max-model-len=2048", "--enforce-eager"]
    args = make_arg_parser(FlexibleArgumentParser()).parse_args(options)
    args.mm_tensor_ipc = WHERE_USEFUL
    before = copy.deepcopy(vars(args))
    settle_clip_transport(args)
    assert vars(args) == before | {"mm_tensor_ipc": expected}
