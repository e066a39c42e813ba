# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Only a worker needs Triton or the CPU kernels, so a render server starts without."""

import os
import platform
import subprocess
import sys

import pytest

# In a process of its own: kernels cannot be unloaded, and the worker patches torch.
SCRIPT = """
import sys

sys.modules.update(dict.fromkeys(["vllm._C", "vllm._C_AVX2", "vllm._C_AVX512"]))
from vllm.config import VllmConfig

config = VllmConfig()
print("Configured.")

from vllm.v1.worker.cpu_worker import CPUWorker

CPUWorker(config, 0, 0, "")
"""


@pytest.mark.skipif(platform.machine() != "x86_64", reason="others need no Triton")
def test_the_configuration_is_accepted_and_a_worker_says_what_it_lacks():
    if "cpu" in pytest.importorskip("triton.backends").backends:
        pytest.skip("triton-cpu is installed")
    env = os.environ | {"VLLM_TARGET_DEVICE": "cpu", "CUDA_VISIBLE_DEVICES": "-1"}
    command = [sys.executable, "-P", "-c", SCRIPT]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert "Configured." in done.stdout, done.stderr
    assert "RuntimeError: vLLM on x86 CPUs requires Triton" in done.stderr
