# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Memory that was freed in the middle of the heap goes back to the system."""

import asyncio
import ctypes
import mmap
import platform
import threading

import numpy as np
import pytest
from PIL import Image

from vllm.multimodal.media import MediaConnector, heap
from vllm.multimodal.utils import encode_image_url

pytestmark = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
# Under the size from which glibc maps a block on its own.
BLOCK = 100_000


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
