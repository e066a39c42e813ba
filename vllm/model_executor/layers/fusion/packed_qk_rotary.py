# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Rotate a vision encoder's queries and keys where their projection left them."""

import torch

from vllm.triton_utils import tl, triton
from vllm.utils.torch_utils import direct_register_custom_op


@triton.jit(do_not_specialize=["tokens"])
def _rotate_kernel(
    qkv: tl.tensor,
    cos: tl.tensor,
    sin: tl.tensor,
    out: tl.tensor,
    tokens: int,
    HEADS: tl.constexpr,
    HALF: tl.constexpr,
    BLOCK_HEADS: tl.constexpr,
    BLOCK_HALF: tl.constexpr,
) -> None:
    # A batch of long clips has more than 2**31 elements.
    token = tl.program_id(0).to(tl.int64)
    part = tl.program_id(1).to(tl.int64)  # 0 for queries, 1 for keys
    heads = tl.arange(0, BLOCK_HEADS)[:, None]
    pairs = tl.arange(0, BLOCK_HALF)[None, :]
    mask = (heads < HEADS) & (pairs < HALF)
    offsets = heads * (2 * HALF) + pairs

    c = tl.load(cos + token * HALF + pairs, mask=pairs < HALF).to(tl.float32)
    s = tl.load(sin + token * HALF + pairs, mask=pairs < HALF).to(tl.float32)
    source = qkv + (token * 3 + part) * (HEADS * 2 * HALF) + offsets
    first = tl.load(source, mask=mask).to(tl.float32)
    second = tl.load(source + HALF, mask=mask).to(tl.float32)
    target = out + (part * tokens + token) * (HEADS * 2 * HALF) + offsets
    tl.store(target, first * c - second * s, mask=mask)
    tl.store(target + HALF, first * s + second * c, mask=mask)


def can_rotate_packed_qk(qkv: torch.Tensor, cos: torch.Tensor) -> bool:
    """Whether this is one sequence, with an angle for all of each head."""
    batch, tokens, _, _, head_size = qkv.shape
    return batch == 1 and cos.shape[0] == tokens and cos.shape[1] * 2 == head_size


def _new_output(
    qkv: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor
) -> torch.Tensor:
    _, tokens, _, heads, head_size = qkv.shape
    return qkv.new_empty(2, 1, tokens, heads, head_size)


def _rotate(qkv: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> torch.Tensor:
    _, tokens, _, heads, head_size = qkv.shape
    out = _new_output(qkv, cos, sin)
    _rotate_kernel[(tokens, 2)](
        qkv.contiguous(),
        cos.contiguous(),
        sin.contiguous(),
        out,
        tokens,
        HEADS=heads,
        HALF=head_size // 2,
        BLOCK_HEADS=triton.next_power_of_2(heads),
        BLOCK_HALF=triton.next_power_of_2(head_size // 2),
        num_warps=2,
    )
    return out


direct_register_custom_op("rotate_packed_qk", _rotate, fake_impl=_new_output)


def rotate_packed_qk(
    qkv: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor
) -> torch.Tensor:
    """Apply NeoX-style rotary embeddings, in float32, with no copy beforehand.

    Args:
        qkv: [1, tokens, 3, heads, head_size].
        cos: [tokens, head_size // 2].
        sin: The same.

    Returns:
        The queries and the keys, as [2, 1, tokens, heads, head_size].

    """
    return torch.ops.vllm.rotate_packed_qk(qkv, cos, sin)
