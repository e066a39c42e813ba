# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The tanh GELU and the next layer's per-token FP8 quantization, in one pass."""

import torch
from torch import nn

from vllm.model_executor.layers.fusion.quant_activation import QuantizedActivation
from vllm.model_executor.layers.quantization.utils.quant_utils import (
    kFp8DynamicTokenSym,
)
from vllm.triton_utils import tl, triton
from vllm.utils.torch_utils import direct_register_custom_op

_FP8 = torch.float8_e4m3fn
# A program holds a whole row in its registers.
_MAX_WIDTH = 16384


@triton.jit
def _gelu_quant_kernel(
    x: tl.tensor,
    out: tl.tensor,
    scales: tl.tensor,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
    FP8_MAX: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64)
    columns = tl.arange(0, BLOCK)
    mask = columns < WIDTH
    value = tl.load(x + row * WIDTH + columns, mask=mask, other=0.0).to(tl.float32)
    # (1 + tanh(u)) / 2 is 1 / (1 + exp(-2u)), which costs far less than tanh does.
    twice_u = value * (1.5957691216 + 0.0713548163 * value * value)
    value = value / (1 + tl.exp(-twice_u))
    # The least scale is that of `QuantFP8`.
    scale = tl.maximum(tl.max(tl.abs(value)), 1 / 512) / FP8_MAX
    tl.store(scales + row, scale)
    tl.store(out + row * WIDTH + columns, value * (1 / scale), mask=mask)


def _new_outputs(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    scales = x.new_empty((*x.shape[:-1], 1), dtype=torch.float32)
    return x.new_empty(x.shape, dtype=_FP8), scales


def _gelu_quant(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    out, scales = _new_outputs(x)
    block = triton.next_power_of_2(x.shape[-1])
    _gelu_quant_kernel[(scales.numel(),)](
        x.contiguous(),
        out,
        scales,
        WIDTH=x.shape[-1],
        BLOCK=block,
        FP8_MAX=torch.finfo(_FP8).max,
        num_warps=max(1, block // 1024),
    )
    return out, scales


direct_register_custom_op("gelu_tanh_fp8_quant", _gelu_quant, fake_impl=_new_outputs)


def gelu_fp8_quant_supported(
    activation: nn.Module, x: torch.Tensor, linear: nn.Module
) -> bool:
    return activation.approximate == "tanh" and x.shape[-1] <= _MAX_WIDTH


def gelu_fp8_quant(x: torch.Tensor, linear: nn.Module) -> QuantizedActivation:
    """A producer for `maybe_fused_act_quant`."""
    data, scales = torch.ops.vllm.gelu_tanh_fp8_quant(x)
    return QuantizedActivation(data, scales, x.dtype, x.shape, kFp8DynamicTokenSym)
