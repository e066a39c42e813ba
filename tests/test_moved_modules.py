# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""An old import path gives today's module, and costs nothing until it is used."""

import subprocess
import sys
from importlib import import_module

import pytest


def test_the_table_loads_nothing_until_an_old_path_is_used():
    code = """
import sys, vllm.moved_modules as moved
assert not set(moved.MOVED_MODULES.values()) & set(sys.modules)
from vllm.multimodal import frame_times
from vllm.multimodal.video_decoders.plan import plan_runs
print(frame_times.__name__, plan_runs.__module__)
"""
    done = subprocess.run(
        [sys.executable, "-P", "-c", code], capture_output=True, text=True
    )
    assert done.stdout.split()[-2:] == [
        "vllm.multimodal.prepare.frame_times",
        "vllm.multimodal.video_decoders.planning.plan",
    ], done.stderr


def test_a_name_that_never_existed_is_still_missing():
    with pytest.raises(ModuleNotFoundError):
        import_module("vllm.multimodal.no_such_module")
