# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Compiling the CPU kernels, with a stand-in for the compiler, and the real result."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest
import regex as re
import torch

import vllm
from vllm.platforms import current_platform
from vllm.platforms.jit_cpu import kernels as module
from vllm.platforms.jit_cpu.kernels import CpuKernels, KernelBuildError
from vllm.v1.sample.ops.topk_topp_sampler import apply_top_k_top_p_cpu

pytestmark = pytest.mark.skipif(not current_platform.is_cpu(), reason="needs no GPU")

COMPILER = """#!/bin/sh
for output; do :; done
echo "$output" >>"$CALLS"
[ -z "$FAULT" ] || { echo "$FAULT" >&2; exit 1; }
touch "$output"
"""


@pytest.fixture
def kernels(tmp_path, monkeypatch):
    compiler = tmp_path / "a $ and a space"
    compiler.write_text(COMPILER)
    compiler.chmod(0o755)
    monkeypatch.setenv("CXX", f"'{compiler}'")
    monkeypatch.setenv("CALLS", str(tmp_path / "calls"))
    monkeypatch.setenv("VLLM_CACHE_ROOT", str(tmp_path / "my cache"))
    return CpuKernels.of_this_install()


def test_engines_that_start_together_compile_once(kernels, tmp_path, capfd):
    with ThreadPoolExecutor() as pool:
        (library,) = set(pool.map(CpuKernels.build, [kernels] * 3))
    assert library.is_file()
    calls = (tmp_path / "calls").read_text().split()
    assert len(calls) == len(set(calls))
    assert "Compiling vLLM's CPU kernels" in capfd.readouterr().err
    assert sorted(path.suffix for path in kernels.cache.iterdir()) == [".lock", ".so"]


def test_a_later_start_needs_no_compiler_and_says_nothing(kernels, monkeypatch, capfd):
    library = kernels.build()
    capfd.readouterr()
    monkeypatch.setenv("CXX", "missing")
    assert CpuKernels.of_this_install().build() == library
    assert not capfd.readouterr().err


def test_a_failed_build_shows_why_and_leaves_no_library(kernels, monkeypatch):
    monkeypatch.setenv("FAULT", "error: out of memory")
    with pytest.raises(KernelBuildError, match="status 1:\nerror: out of memory"):
        kernels.build()
    assert not kernels.library.exists()
    monkeypatch.delenv("FAULT")
    assert kernels.build().is_file()


@pytest.mark.parametrize(
    ("missing", "advice"),
    [
        ("compiler", "the compiler no-such is missing"),
        ("source", "source is missing"),
        ("headers", "torch's headers are missing"),
        ("avx2", "no AVX2"),
        ("cache", "VLLM_CACHE_ROOT"),
    ],
)
def test_what_is_missing_is_named_before_anything_is_compiled(
    kernels, tmp_path, monkeypatch, capfd, missing, advice
):
    match missing:
        case "compiler":
            monkeypatch.setenv("CXX", "no-such")
        case "source":
            kernels = replace(kernels, source=tmp_path)
        case "headers":
            monkeypatch.setattr(module, "_TORCH", tmp_path)
        case "avx2":
            monkeypatch.setattr(torch.cpu, "_is_avx2_supported", lambda: False)
        case "cache":
            kernels = replace(kernels, cache=Path(os.devnull, "cache"))
    with pytest.raises(KernelBuildError, match=advice):
        kernels.build()
    assert not (tmp_path / "calls").exists()
    assert not capfd.readouterr().err


def test_only_another_source_or_torch_gets_another_library(
    kernels, tmp_path, monkeypatch
):
    copy, library = tmp_path / "csrc", kernels.library
    for folder in ("core", "cpu"):
        shutil.copytree(kernels.source / folder, copy / folder)
    (copy / "cpu/bytecode.pyc").touch()
    assert replace(kernels, source=copy).library == library
    (copy / "cpu/utils.hpp").write_text("// Edited\n")
    assert replace(kernels, source=copy).library != library
    monkeypatch.setattr(torch, "__version__", "9.9")
    assert replace(kernels).library != library


def test_the_real_library_has_what_the_runner_calls():
    current_platform.prepare_engine()
    package = Path(vllm.__file__).parent
    runner = "".join(p.read_text() for p in package.glob("v1/worker/cpu/**/*.py"))
    wrapped = re.findall(
        r"torch\.ops\._C\.(\w+)", (package / "_cpu_ops.py").read_text()
    )
    called = set(wrapped).intersection(re.findall(r"\w+", runner))
    assert "gather_block_table_cpu" in called
    assert [name for name in called if not hasattr(torch.ops._C, name)] == []

    logits = torch.tensor([[1.0, 4.0, 2.0, 3.0]])
    kept = apply_top_k_top_p_cpu(logits, torch.tensor([2]), None).isfinite()
    assert kept.tolist() == [[False, True, False, True]]
