# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The x86 features that both the CPU and this build's kernels have."""

from importlib.util import find_spec

import torch

# Such a build must take the paths of an AVX2 machine, whatever its CPU offers.
_HAS_ONLY_AVX2 = bool(find_spec("vllm._C_AVX2")) and not find_spec("vllm._C_AVX512")


def can_use_avx512() -> bool:
    return not _HAS_ONLY_AVX2 and torch.cpu._is_avx512_supported()


def can_use_avx512_bf16() -> bool:
    return not _HAS_ONLY_AVX2 and torch.cpu._is_avx512_bf16_supported()


def can_use_amx() -> bool:
    return not _HAS_ONLY_AVX2 and torch.cpu._is_amx_tile_supported()
