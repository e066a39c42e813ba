# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""On x86 without Triton, the kernels say whether the standalone runner can run."""

from types import SimpleNamespace

import pytest
import torch

from vllm.config import VllmConfig
from vllm.platforms import CpuArchEnum, current_platform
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
def test_which_builds_use_the_standalone_runner_and_which_cannot_run(
    monkeypatch, architecture, has_triton, has_ops, is_standalone
):
    ops = SimpleNamespace(**{"gather_block_table_cpu": None} if has_ops else {})
    monkeypatch.setattr("vllm.triton_utils.HAS_TRITON", has_triton)
    monkeypatch.setattr(CpuPlatform, "get_cpu_architecture", lambda: architecture)
    monkeypatch.setattr(CpuPlatform, "import_kernels", lambda: None)
    monkeypatch.setattr(torch.ops, "_C", ops, raising=False)
    assert CpuPlatform.uses_standalone_cpu_model_runner() == is_standalone
    if has_triton or is_standalone:
        CpuPlatform.prepare_engine()
    else:
        with pytest.raises(RuntimeError, match="requires Triton"):
            CpuPlatform.prepare_engine()


@pytest.mark.skipif(not current_platform.is_cpu(), reason="needs the CPU platform")
def test_a_render_servers_configuration_needs_no_triton_and_no_kernels(monkeypatch):
    monkeypatch.setattr("vllm.triton_utils.HAS_TRITON", False)
    monkeypatch.setattr(CpuPlatform, "has_standalone_kernels", lambda: False)
    monkeypatch.setattr(type(current_platform), "import_kernels", lambda *_: None)
    assert VllmConfig().device_config.device_type == "cpu"
