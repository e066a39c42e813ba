# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The fused GELU and quantization lose no more than FP8 itself does."""

import runpy
from types import SimpleNamespace

import pytest
import torch
from torch import nn

from vllm import triton_utils
from vllm.config import VllmConfig, set_current_vllm_config
from vllm.distributed import parallel_state
from vllm.model_executor.layers.fusion import gelu_fp8_quant
from vllm.model_executor.layers.fusion.gelu_fp8_quant import gelu_fp8_quant_supported
from vllm.model_executor.layers.fusion.quant_activation import QuantizedActivation
from vllm.model_executor.layers.quantization.utils.quant_utils import (
    kFp8DynamicTokenSym,
)
from vllm.model_executor.models.qwen3_vl import Qwen3_VisionMLP
from vllm.platforms import current_platform
from vllm.utils import torch_utils

TANH = nn.GELU(approximate="tanh")
WIDTHS = [4096, 4304, 538]
needs_fp8 = pytest.mark.skipif(
    not (current_platform.is_cuda() and current_platform.has_device_capability(90)),
    reason="needs Hopper or later",
)


def rows_of(width, dtype, device):
    """From all zeros to values at which exp overflows, and a row below zero."""
    torch.manual_seed(0)
    sizes = torch.tensor([0, 1e-4, 0.1, 1, 5, 1e4])[:, None, None]
    x = torch.randn(len(sizes), 1, width) * sizes
    return torch.cat([x, -x[3:4].abs()]).to(device, dtype)


def assert_quantizes(x, data, scales, relative, absolute):
    true = TANH(x.double())
    most = true.abs().amax(-1, keepdim=True).clamp(min=1 / 512)
    torch.testing.assert_close(scales.double(), most / 448, rtol=1e-5, atol=0)
    torch.testing.assert_close(
        data.double(), true / scales, rtol=relative, atol=absolute
    )


@pytest.mark.filterwarnings("ignore:overflow encountered in exp")
@pytest.mark.parametrize("width", WIDTHS)
def test_the_kernel_in_tritons_interpreter(monkeypatch, width):
    """It writes float32 here, since the interpreter rounds to FP8 in its own way."""
    triton = pytest.importorskip("triton")
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    monkeypatch.setattr(triton_utils, "triton", triton)
    monkeypatch.setattr(triton_utils, "tl", triton.language)
    # Triton's own `max` was defined for the compiler, when it was imported.
    monkeypatch.setattr(triton.language, "max", triton.jit(triton.language.max.fn))
    monkeypatch.setattr(torch_utils, "direct_register_custom_op", lambda *_, **__: None)
    kernel = runpy.run_path(gelu_fp8_quant.__file__)["_gelu_quant_kernel"]
    x = rows_of(width, torch.float16, "cpu")
    data, scales = torch.empty(x.shape), torch.empty(len(x), 1, 1)
    kernel[(len(x),)](x, data, scales, width, triton.next_power_of_2(width), 448.0)
    assert_quantizes(x, data, scales, 1e-5, 1e-5)


def test_the_exact_gelu_and_very_wide_rows_are_left_alone():
    assert gelu_fp8_quant_supported(TANH, torch.empty(1, 4304), None)
    assert not gelu_fp8_quant_supported(nn.GELU(), torch.empty(1, 4304), None)
    assert not gelu_fp8_quant_supported(TANH, torch.empty(1, 16385), None)


@pytest.mark.gpu
@needs_fp8
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("width", [*WIDTHS, 16384])
def test_qwen3_vls_mlp_hands_on_the_nearest_fp8_values(monkeypatch, width, dtype):
    alone = SimpleNamespace(world_size=1, rank_in_group=0)
    monkeypatch.setattr(parallel_state, "_TP", alone)
    with set_current_vllm_config(VllmConfig()):
        mlp = Qwen3_VisionMLP(8, width, act_fn=TANH)
    mlp.linear_fc1, mlp.linear_fc2 = nn.Identity(), nn.Identity()
    mlp.linear_fc2._input_quant_key = kFp8DynamicTokenSym
    result = mlp(x := rows_of(width, dtype, "cuda"))
    assert isinstance(result, QuantizedActivation)
    # Half a step of three bits, and of the smallest numbers.
    assert_quantizes(x, result.data, result.scale, 2**-4, 2**-10 * 1.01)
    assert result.flatten().scale.shape == (len(x), 1)
    assert mlp(x[:0]).data.shape == (0, 1, width)
