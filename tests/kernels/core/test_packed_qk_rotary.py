# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Rotating queries and keys without a copy gives the same bits as before."""

import runpy
from types import SimpleNamespace

import pytest
import torch

from vllm import triton_utils
from vllm.config import VllmConfig, set_current_vllm_config
from vllm.distributed import parallel_state
from vllm.model_executor.layers.fusion import packed_qk_rotary
from vllm.model_executor.layers.fusion.packed_qk_rotary import (
    can_rotate_packed_qk,
    rotate_packed_qk,
)
from vllm.model_executor.layers.rotary_embedding.common import ApplyRotaryEmb
from vllm.model_executor.models.qwen2_5_vl import Qwen2_5_VisionAttention
from vllm.platforms import current_platform
from vllm.utils import torch_utils
from vllm.utils.torch_utils import set_default_torch_dtype

# Heads and their size: Qwen3-VL 2B and 8B, Qwen2.5-VL, and an odd share of the heads.
SHAPES = [(16, 64), (16, 72), (16, 80), (3, 72)]
needs_cuda = pytest.mark.skipif(not current_platform.is_cuda(), reason="needs CUDA")


def inputs(tokens, heads, size, dtype, device):
    torch.manual_seed(0)
    qkv = torch.randn(1, tokens, 3, heads, size, dtype=dtype, device=device)
    angles = torch.rand(tokens, size // 2, device=device) * 7
    return qkv, angles.cos().to(dtype), angles.sin().to(dtype)


def expected(qkv, cos, sin):
    qk = qkv[:, :, :2].permute(2, 0, 1, 3, 4)
    return ApplyRotaryEmb.forward_static(qk, cos, sin, enable_fp32_compute=True)


@pytest.mark.parametrize(("heads", "size"), SHAPES)
def test_the_kernel_in_tritons_interpreter(monkeypatch, heads, size):
    triton = pytest.importorskip("triton")
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    monkeypatch.setattr(triton_utils, "triton", triton)
    monkeypatch.setattr(triton_utils, "tl", triton.language)
    monkeypatch.setattr(torch_utils, "direct_register_custom_op", lambda *_, **__: None)
    rotate = runpy.run_path(packed_qk_rotary.__file__)["_rotate"]
    given = inputs(5, heads, size, torch.float16, "cpu")
    assert torch.equal(rotate(*given), expected(*given))


def test_other_layouts_are_left_to_the_general_path():
    qkv, cos, _ = inputs(6, 2, 8, torch.float32, "cpu")
    assert can_rotate_packed_qk(qkv, cos)
    assert not can_rotate_packed_qk(torch.cat([qkv, qkv]), cos)
    assert not can_rotate_packed_qk(qkv, cos[:, :2])
    assert not can_rotate_packed_qk(qkv, cos[:5])


@pytest.mark.gpu
@needs_cuda
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize(("heads", "size"), SHAPES)
def test_attention_gives_the_same_bits(monkeypatch, heads, size, dtype):
    alone = SimpleNamespace(world_size=1, rank_in_group=0)
    monkeypatch.setattr(parallel_state, "_TP", alone)
    tokens, width = 333, heads * size
    with set_current_vllm_config(VllmConfig()), set_default_torch_dtype(dtype):
        attention = Qwen2_5_VisionAttention(width, heads, width).cuda()
    for weight in attention.parameters():
        weight.data.normal_(std=width**-0.5)
    qkv, cos, sin = inputs(tokens, heads, size, dtype, "cuda")
    assert torch.equal(rotate_packed_qk(qkv, cos, sin), expected(qkv, cos, sin))
    torch.library.opcheck(torch.ops.vllm.rotate_packed_qk, (qkv, cos, sin))

    x = torch.randn(tokens, 1, width, dtype=dtype, device="cuda")
    starts = torch.tensor([0, 100, tokens], dtype=torch.int32, device="cuda")
    arguments = (x, starts, cos, sin, torch.tensor(tokens), None)
    with torch.inference_mode():
        general, attention.apply_rotary_emb = attention.apply_rotary_emb, None
        packed = attention(*arguments)
        attention.apply_rotary_emb, attention.use_packed_rotary = general, False
        assert torch.equal(packed, attention(*arguments))


@pytest.mark.gpu
@needs_cuda
def test_offsets_pass_32_bits():
    heads, size = SHAPES[0]
    tokens = 2**31 // (3 * heads * size) + 64
    qkv, cos, sin = inputs(tokens, heads, size, torch.bfloat16, "cuda")
    last = rotate_packed_qk(qkv, cos, sin)[:, :, -8:]
    assert torch.equal(last, expected(qkv[:, -8:], cos[-8:], sin[-8:]))
    del qkv, last
    torch.accelerator.empty_cache()
