# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""On x86 without Triton, the kernels say whether the standalone runner can run."""

from types import SimpleNamespace

import pytest
import torch

from vllm.platforms import CpuArchEnum
from vllm.platforms.cpu import CpuPlatform


@pytest.mark.parametrize(
    ("architecture", "has_triton", "has_ops", "is_standalone"),
    [
        (CpuArchEnum.X86, False, True, True),
        (CpuArchEnum.X86, False, False, False),
        (CpuArchEnum.X86, True, True, False),
        (CpuArchEnum.ARM, False, False, True),
    ],
)
def test_which_builds_use_the_standalone_runner(
    monkeypatch, architecture, has_triton, has_ops, is_standalone
):
    ops = SimpleNamespace(**{"gather_block_table_cpu": None} if has_ops else {})
    monkeypatch.setattr("vllm.triton_utils.HAS_TRITON", has_triton)
    monkeypatch.setattr(CpuPlatform, "get_cpu_architecture", lambda: architecture)
    monkeypatch.setattr(CpuPlatform, "import_kernels", lambda: None)
    monkeypatch.setattr(torch.ops, "_C", ops, raising=False)
    assert CpuPlatform.uses_standalone_cpu_model_runner() == is_standalone
