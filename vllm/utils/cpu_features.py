# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The x86 features that both the CPU and this build's kernels have."""

from importlib.util import find_spec

import torch

_HAS_AVX512_LIBRARY = find_spec("vllm._C_AVX512") is not None


def _is_held_to_avx2() -> bool:
    """Without wider kernels, any CPU must take the paths of an AVX2 machine."""
    # Here, because the CPU platform imports this module.
    from vllm.platforms import current_platform

    return current_platform.is_cpu() and not _HAS_AVX512_LIBRARY


def can_use_avx512() -> bool:
    return not _is_held_to_avx2() and torch.cpu._is_avx512_supported()


def can_use_avx512_bf16() -> bool:
    return not _is_held_to_avx2() and torch.cpu._is_avx512_bf16_supported()


def can_use_amx() -> bool:
    return not _is_held_to_avx2() and torch.cpu._is_amx_tile_supported()


def can_use_amx_fp16() -> bool:
    return not _is_held_to_avx2() and torch.cpu._is_amx_fp16_supported()
