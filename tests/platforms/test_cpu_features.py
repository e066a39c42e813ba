# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A build with only the AVX2 library asks for no other kernel, on any CPU."""

from pathlib import Path

import pytest
import regex as re
import torch

import vllm
from vllm.model_executor.layers.utils import check_cpu_sgl_kernel
from vllm.platforms import CpuArchEnum, current_platform
from vllm.utils import cpu_features
from vllm.v1.attention.backends.cpu_attn import CPUAttentionBackend, _get_attn_isa

FEATURES = ("avx512", "avx512_bf16", "amx_tile", "amx_fp16")
PROBES = [f"_is_{name}_supported" for name in FEATURES]


@pytest.mark.skipif(
    current_platform.get_cpu_architecture() != CpuArchEnum.X86, reason="needs x86"
)
@pytest.mark.parametrize(
    ("cpu_has_amx", "has_only_avx2", "isa"),
    [(True, False, "amx"), (True, True, "vec"), (False, False, "vec")],
)
def test_amx_needs_both_the_cpu_and_the_build(
    monkeypatch, cpu_has_amx, has_only_avx2, isa
):
    for probe in PROBES:
        monkeypatch.setattr(torch.cpu, probe, lambda: cpu_has_amx)
    monkeypatch.setattr(cpu_features, "_HAS_AVX512_LIBRARY", not has_only_avx2)
    monkeypatch.setattr(type(current_platform), "is_cpu", lambda _: True)
    uses_amx = isa == "amx"
    assert _get_attn_isa(torch.bfloat16, 32, 64) == isa
    assert check_cpu_sgl_kernel(64, 64, torch.bfloat16) == uses_amx
    assert check_cpu_sgl_kernel(64, 64, torch.float16) == uses_amx
    assert cpu_features.can_use_amx_fp16() == uses_amx
    assert CPUAttentionBackend.supports_kv_cache_dtype("fp8") == uses_amx
    assert cpu_features.can_use_avx512() == uses_amx
    assert cpu_features.can_use_avx512_bf16() == uses_amx


def test_no_kernel_is_chosen_by_the_cpu_alone():
    probe = re.compile(rb"_is_(?!avx2_)(?:avx|amx|vnni)\w*_supported")
    sources = Path(vllm.__file__).parent.rglob("*.py")
    asking = {path.name for path in sources if probe.search(path.read_bytes())}
    # zentorch brings its own kernels.
    assert asking == {"cpu_features.py", "zentorch_sdpa.py"}
