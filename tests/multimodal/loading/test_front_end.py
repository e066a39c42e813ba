# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The renderer's front end gives each chat request a context for its items."""

import asyncio

import pytest

from vllm.multimodal import gpu_ipc_memory
from vllm.multimodal.gpu_ipc_memory import get_mm_gpu_ipc_pool
from vllm.multimodal.loading.context import MediaContext, current_context
from vllm.multimodal.loading.front_end import MediaFrontEnd
from vllm.multimodal.media import MEDIA_CONNECTOR_REGISTRY, MediaConnector

from ..chats import render
from ..tiny_models import make_renderer


@pytest.fixture(scope="module")
def renderer(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    return make_renderer("Qwen3VL", folder, mm_processor_cache_gb=0)


def test_a_chats_items_load_in_the_front_ends_context(renderer, monkeypatch):
    seen = []

    class Watching(MediaConnector):
        async def fetch_video_async(self, *args, **kwargs):
            seen.append(current_context().get_processor())
            return await super().fetch_video_async(*args, **kwargs)

    async def context_afterwards():
        await render(renderer)
        return current_context()

    monkeypatch.setitem(MEDIA_CONNECTOR_REGISTRY.name2class, "http", Watching)
    assert asyncio.run(context_afterwards()) == MediaContext()
    assert seen == [renderer.mm_processor]


def test_a_front_end_without_a_processor_offers_nothing():
    context = MediaFrontEnd().context(None, {}, True)
    offers = [getattr(context, name) for name in dir(context) if name[:4] == "get_"]
    assert offers and not any(offer() for offer in offers)


def test_it_holds_the_pool_that_decoders_find(tmp_path, monkeypatch):
    monkeypatch.setattr(gpu_ipc_memory, "_GLOBAL_POOL", None)
    renderer = make_renderer("Qwen3VL", tmp_path, mm_ipc_gpu_memory_gb=0.5)
    assert renderer.media_front_end.pool is get_mm_gpu_ipc_pool()
    assert get_mm_gpu_ipc_pool().total_bytes == 2**29
