# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
import os

import pytest

from vllm.platforms import current_platform


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: needs an NVIDIA GPU with NVDEC")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not current_platform.is_cuda():
        pytest.skip("needs an NVIDIA GPU")


@pytest.fixture
def fuzz_scale():
    """VLLM_TEST_FUZZ_SCALE=100 makes the seeded fuzz runs 100 times as long."""
    return int(os.environ.get("VLLM_TEST_FUZZ_SCALE", "1"))
