# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Memory that was freed in the middle of the heap goes back to the system."""

import asyncio
import ctypes
import mmap
import os
import platform
import subprocess
import sys
import threading

import numpy as np
import pytest
from PIL import Image

from vllm.multimodal.loading import heap
from vllm.multimodal.media import MediaConnector
from vllm.multimodal.utils import encode_image_url

from ..tiny_models import write_model

pytestmark = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
# Under the size from which glibc maps a block on its own.
BLOCK = 100_000
# malloc_stats lists the arenas on stderr.
MANY_THREADS = """
import ctypes, sys, threading
from vllm.multimodal.loading import heap
heap._ARENAS = 12  # Under glibc's own limit, even on two cores.
if sys.argv[1:]:
    from vllm.config import ModelConfig, VllmConfig
    from vllm.renderers import renderer_from_config
    renderer_from_config(VllmConfig(model_config=ModelConfig(sys.argv[1])))
else:
    heap.limit_arenas()
together = threading.Barrier(30)
threads = [threading.Thread(target=together.wait) for _ in range(30)]
for step in (threading.Thread.start, threading.Thread.join):
    list(map(step, threads))
ctypes.CDLL(None).malloc_stats()
"""


def resident_share(addresses):
    mincore, page = ctypes.CDLL(None).mincore, ctypes.c_ubyte()

    def is_resident(address):
        start = ctypes.c_void_p(address - address % mmap.PAGESIZE)
        failed = mincore(start, ctypes.c_size_t(1), ctypes.byref(page))
        return not failed and page.value & 1

    return np.mean([is_resident(address) for address in addresses])


def fetch_an_image(is_async=True):
    url = encode_image_url(Image.new("RGB", (8, 8)))
    if is_async:
        asyncio.run(MediaConnector().fetch_image_async(url))
    else:
        MediaConnector().fetch_image(url)


@pytest.fixture(autouse=True)
def no_trim_pending():
    def cancel():
        if heap._timer is not None:
            heap._timer.cancel()
            heap._timer.join()

    cancel()
    yield
    cancel()


@pytest.mark.parametrize("is_async", [False, True])
def test_loading_media_leads_to_a_trim(monkeypatch, is_async):
    blocks = [np.ones(BLOCK, np.uint8) for _ in range(400)]
    middles = [block.ctypes.data + BLOCK // 2 for block in blocks[::2]]
    del blocks[::2]
    assert resident_share(middles) > 0.5

    monkeypatch.setattr(heap, "_DELAY_SECONDS", 0)
    fetch_an_image(is_async)
    heap._timer.join()
    assert resident_share(middles) < 0.5


def test_many_loads_share_one_trim(monkeypatch):
    monkeypatch.setattr(heap, "_DELAY_SECONDS", 3600)
    for _ in range(3):
        fetch_an_image()
    assert [thread.name for thread in threading.enumerate()].count("trim-heap") == 1


def count_arenas(*arguments, **env):
    chosen = ("MALLOC_ARENA_MAX", "GLIBC_TUNABLES")
    env |= {name: value for name, value in os.environ.items() if name not in chosen}
    command = [sys.executable, "-P", "-c", MANY_THREADS, *arguments]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stderr.count("Arena ")


@pytest.mark.parametrize(
    "env", [{"MALLOC_ARENA_MAX": "20"}, {"GLIBC_TUNABLES": "glibc.malloc.arena_max=20"}]
)
def test_the_users_own_limit_on_arenas_stands(env):
    assert count_arenas(**env) == 20


def test_a_front_end_that_takes_media_limits_its_arenas(tmp_path):
    write_model("Qwen3VL", tmp_path)
    assert count_arenas(str(tmp_path)) == 12
