# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A linear layer and its GELU as one cuBLASLt kernel."""

from collections.abc import Callable

import torch
from torch import nn

import vllm.envs as envs
from vllm.model_executor.layers.linear import (
    ColumnParallelLinear,
    UnquantizedLinearMethod,
)

Activation = Callable[[torch.Tensor], torch.Tensor]


def can_fuse_gelu(layer: nn.Module, activation: Activation) -> bool:
    """Whether the two are only a product, a bias and the GELU that cuBLASLt has."""
    return (
        # By exact type, since a LoRA wrapper or a subclass computes something else.
        type(layer) is ColumnParallelLinear
        and type(layer.quant_method) is UnquantizedLinearMethod
        and layer.bias is not None
        and not (layer.skip_bias_add or layer.gather_output)
        and isinstance(activation, nn.GELU)
        and activation.approximate == "tanh"
        and not envs.VLLM_BATCH_INVARIANT
    )


def linear_gelu(layer: ColumnParallelLinear, x: torch.Tensor) -> torch.Tensor:
    """On CUDA only: on the CPU, torch's operator has the exact GELU instead."""
    rows = x.reshape(-1, x.shape[-1])
    out = torch._addmm_activation(layer.bias, rows, layer.weight.t(), use_gelu=True)  # type: ignore[operator]
    return out.view(*x.shape[:-1], out.shape[-1])
