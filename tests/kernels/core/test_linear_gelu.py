# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A vision MLP's GELU joins its product only where the result is the same."""

from types import SimpleNamespace

import pytest
import torch
from torch import nn

from vllm.config import VllmConfig, set_current_vllm_config
from vllm.distributed import parallel_state
from vllm.lora.layers import ColumnParallelLinearWithLoRA
from vllm.model_executor.layers.activation import get_act_fn
from vllm.model_executor.layers.fusion.linear_gelu import can_fuse_gelu
from vllm.model_executor.models.qwen3_vl import Qwen3_VisionMLP
from vllm.platforms import current_platform

TANH = nn.GELU(approximate="tanh")


@pytest.fixture(autouse=True)
def one_rank(monkeypatch):
    alone = SimpleNamespace(world_size=1, rank_in_group=0)
    monkeypatch.setattr(parallel_state, "_TP", alone)
    with set_current_vllm_config(VllmConfig()):
        yield


def test_only_a_plain_layer_with_the_tanh_gelu_is_fused(monkeypatch):
    layer = Qwen3_VisionMLP(8, 16, bias=True).linear_fc1
    assert can_fuse_gelu(layer, TANH)
    assert not can_fuse_gelu(layer, nn.GELU())
    assert not can_fuse_gelu(layer, nn.SiLU())
    assert not can_fuse_gelu(Qwen3_VisionMLP(8, 16, bias=False).linear_fc1, TANH)
    assert not can_fuse_gelu(ColumnParallelLinearWithLoRA(layer), TANH)
    with monkeypatch.context() as patch:
        patch.setenv("VLLM_BATCH_INVARIANT", "1")
        assert not can_fuse_gelu(layer, TANH)
    layer.quant_method = object()
    assert not can_fuse_gelu(layer, TANH)


@pytest.mark.gpu
@pytest.mark.skipif(not current_platform.is_cuda(), reason="needs CUDA")
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("shape", [(1024, 4096), (1152, 4304), (1152, 538)], ids=str)
def test_the_fused_mlp_is_no_further_from_the_true_result(shape, dtype):
    torch.manual_seed(0)
    activation = get_act_fn("gelu_pytorch_tanh")
    mlp = Qwen3_VisionMLP(*shape, bias=True, act_fn=activation).to("cuda", dtype)
    for weight in mlp.parameters():
        weight.data.normal_(std=weight.shape[-1] ** -0.5)
    x = torch.randn(777, 1, shape[0], dtype=dtype, device="cuda")
    assert can_fuse_gelu(mlp.linear_fc1, activation)

    def unfused(x):
        return mlp.linear_fc2(activation(mlp.linear_fc1(x)))

    fused, plain = mlp(x), unfused(x)
    mlp.double()
    true = unfused(x.double())
    assert (fused - true).abs().mean() <= 1.02 * (plain - true).abs().mean()
