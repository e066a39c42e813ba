# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Which machines run on the CPU, and with which defaults."""

import os
import platform
from argparse import Namespace

import pytest
import torch

from vllm import LLM
from vllm.config import CacheConfig, CompilationMode, VllmConfig
from vllm.entrypoints.cli.run_batch import RunBatchSubcommand
from vllm.entrypoints.cli.serve import ServeSubcommand
from vllm.platforms import current_platform, jit_cpu
from vllm.platforms.jit_cpu import platform as module
from vllm.platforms.jit_cpu.kernels import CpuKernels
from vllm.platforms.jit_cpu.platform import JitCpuPlatform, sign_of_a_gpu

pytestmark = pytest.mark.skipif(
    platform.machine() != "x86_64" or not current_platform.is_cpu(),
    reason="needs x86 and no GPU",
)

NONE = "vllm.platforms.interface.UnspecifiedPlatform"
CPU = "vllm.platforms.cpu.CpuPlatform"
CUDA = "vllm.platforms.cuda.CudaPlatform"
JIT = f"{module.__name__}.{JitCpuPlatform.__name__}"


@pytest.fixture(autouse=True)
def builds(monkeypatch):
    """The builds that were asked for, on a machine with no variable set."""
    asked = []
    monkeypatch.setattr(CpuKernels, "build", lambda self: asked.append(self))
    monkeypatch.setattr(module, "sign_of_a_gpu", lambda: None)
    monkeypatch.setattr(os, "environ", os.environ.copy())
    for name in ("VLLM_TARGET_DEVICE", "VLLM_CPU_OMP_THREADS_BIND"):
        os.environ.pop(name, None)
    for user in ("platforms", "entrypoints.llm", "config.vllm"):
        monkeypatch.setattr(f"vllm.{user}.current_platform", JitCpuPlatform())
    return asked


@pytest.mark.parametrize(
    ("detected", "target", "has_kernels", "chosen"),
    [
        (NONE, "", False, JIT),
        (NONE, "cuda", False, NONE),
        (CPU, "cpu", False, JIT),
        (CPU, "cpu", True, CPU),
        (CUDA, "", False, CUDA),
    ],
)
def test_the_choice_of_platform(monkeypatch, detected, target, has_kernels, chosen):
    monkeypatch.setenv("VLLM_TARGET_DEVICE", target)
    monkeypatch.setattr(jit_cpu, "find_spec", lambda _: has_kernels or None)
    assert jit_cpu.or_jit_cpu(detected) == chosen


@pytest.mark.parametrize(
    ("vendor", "kind", "other_file", "has_gpu"),
    [
        ("0x10de", "0x030200", None, True),
        ("0x10de", "0x020000", None, False),  # NVIDIA's, but a network adapter
        ("0x8086", "0x030000", None, False),
        ("0x8086", "0x030000", "dev/nvidiactl", True),
    ],
)
def test_a_gpu_is_seen_without_its_driver(tmp_path, vendor, kind, other_file, has_gpu):
    device = "sys/bus/pci/devices/0000:18:00.0"
    files = {f"{device}/vendor": vendor, f"{device}/class": kind, other_file or "x": ""}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert bool(sign_of_a_gpu(tmp_path)) == has_gpu


@pytest.mark.parametrize(
    "start",
    [
        lambda: LLM("/no/model"),
        lambda: ServeSubcommand.cmd(Namespace()),
        lambda: RunBatchSubcommand.cmd(Namespace()),
    ],
)
def test_no_engine_starts_beside_a_gpu_that_is_out_of_reach(monkeypatch, builds, start):
    monkeypatch.setattr(module, "sign_of_a_gpu", lambda: "/dev/nvidiactl")
    with pytest.raises(RuntimeError, match="nvidia-smi.*VLLM_TARGET_DEVICE=cpu"):
        start()
    assert not builds


@pytest.mark.parametrize(("given", "used"), [("auto", "float32"), ("half", "half")])
def test_the_cpu_can_be_asked_for_beside_a_gpu(monkeypatch, builds, given, used):
    monkeypatch.setattr(module, "sign_of_a_gpu", lambda: "/dev/nvidiactl")
    monkeypatch.setenv("VLLM_TARGET_DEVICE", "cpu")
    JitCpuPlatform.prepare_engine(args := Namespace(dtype=given))
    assert (len(builds), args.dtype) == (1, used)
    assert os.environ["VLLM_CPU_OMP_THREADS_BIND"] == "nobind"


def test_a_configuration_compiles_neither_kernels_nor_the_model(builds):
    assert VllmConfig().compilation_config.mode == CompilationMode.NONE
    assert not builds
    asked = VllmConfig(compilation_config={"mode": CompilationMode.DYNAMO_TRACE_ONCE})
    assert asked.compilation_config.mode == CompilationMode.DYNAMO_TRACE_ONCE


@pytest.mark.parametrize(
    ("options", "free_mib", "cache_mib"),
    [
        ({}, 8000, 8 + 512),
        ({}, 600, 300),
        ({"kv_cache_memory_bytes": 7 << 20}, 8000, 7),
        ({"gpu_memory_utilization": 0.5}, 8000, 0),
    ],
)
def test_the_kv_cache_is_modest_unless_the_user_sizes_it(
    monkeypatch, options, free_mib, cache_mib
):
    memory = Namespace(available_memory=free_mib << 20)
    monkeypatch.setattr(module, "get_memory_node_info", lambda: memory)
    config = VllmConfig(cache_config=CacheConfig(**options))
    # Its longest request takes 8 MiB. A real one would take 10 s to inspect.
    config.model_config = Namespace(
        get_num_layers=lambda _: 2,
        get_num_kv_heads=lambda _: 4,
        get_head_size=lambda: 64,
        dtype=torch.float32,
        max_model_len=2048,
    )
    JitCpuPlatform.apply_config_platform_defaults(config)
    assert (config.cache_config.kv_cache_memory_bytes or 0) == cache_mib << 20
