# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Run a build that has no CPU kernels on the CPU, by compiling them on first use."""

import os
import sys
from importlib.util import find_spec

import torch

_CPU = "vllm.platforms.cpu.CpuPlatform"
_NONE = "vllm.platforms.interface.UnspecifiedPlatform"
_JIT_CPU = "vllm.platforms.jit_cpu.platform.JitCpuPlatform"


def or_jit_cpu(detected: str) -> str:
    """The platform class to use, given the name of the one that vLLM detected."""
    if sys.platform != "linux" or os.uname().machine != "x86_64":
        return detected
    if detected == _CPU and find_spec("vllm._C_AVX2") is None:
        return _JIT_CPU
    wants_a_gpu = os.getenv("VLLM_TARGET_DEVICE") or torch.version.hip
    if detected == _NONE and not (wants_a_gpu or torch.version.xpu):
        return _JIT_CPU
    return detected
