# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
import pytest

from vllm.platforms import current_platform


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: needs an NVIDIA GPU with NVDEC")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not current_platform.is_cuda():
        pytest.skip("needs an NVIDIA GPU")
