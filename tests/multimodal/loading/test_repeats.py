# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A repeated clip is decoded once, and only for requests that ask alike."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from vllm.config import ModelConfig, VllmConfig
from vllm.multimodal import video as video_module
from vllm.multimodal.loading.context import MediaContext, current_context
from vllm.multimodal.loading.repeats import DecodedMediaCache
from vllm.renderers import renderer_from_config

from ..chats import pixels, render
from ..tiny_models import write_model
from ..waiting import until


@pytest.fixture(scope="module")
def renderer(tmp_path_factory):
    write_model("Qwen3VL", folder := tmp_path_factory.mktemp("model"))
    return renderer_from_config(VllmConfig(model_config=ModelConfig(str(folder))))


@pytest.fixture
def decodes(renderer, monkeypatch):
    calls, decode_video = [], video_module.decode_video

    def record(*args, **kwargs):
        calls.append(args[0])
        return decode_video(*args, **kwargs)

    renderer.clear_mm_cache()
    monkeypatch.setattr(video_module, "decode_video", record)
    return calls


def test_a_repeat_is_right_without_the_processors_cache(renderer, decodes):
    first = asyncio.run(render(renderer))
    renderer.mm_processor_cache.clear_cache()
    second = asyncio.run(render(renderer))
    assert len(decodes) == 1
    assert torch.equal(pixels(first), pixels(second))
    for key in ("prompt_token_ids", "mm_hashes"):
        assert first[key] == second[key]


@pytest.mark.parametrize(
    "other",
    [
        {"frames": 41},
        {"salt": "mine"},
        {"min_frames": 8},
        {"backend": "torchcodec"},
        {"options": {"size": {"shortest_edge": 4096, "longest_edge": 100_000}}},
    ],
    ids=str,
)
def test_another_clip_option_or_salt_never_hits(renderer, decodes, other):
    first, second = (asyncio.run(render(renderer, **kw)) for kw in ({}, other))
    assert len(decodes) == 2
    assert (first["mm_hashes"] == second["mm_hashes"]) == ("salt" in other)


def test_a_hit_counts_against_the_requests_budget(renderer, decodes, monkeypatch):
    asyncio.run(render(renderer))
    monkeypatch.setenv("VLLM_MAX_MEDIA_REQUEST_DECODE_BYTES", "1000")
    with pytest.raises(ValueError, match="DECODE_BYTES"):
        asyncio.run(render(renderer))
    assert len(decodes) == 1


@pytest.mark.parametrize("leader_fails", [False, True])
def test_concurrent_requests_share_one_decode_even_uncached(leader_fails):
    cache, go, calls = DecodedMediaCache(0, "blake3"), threading.Event(), []

    def load():
        calls.append(None)
        go.wait(60)
        if leader_fails and len(calls) == 1:
            raise ValueError("Over this request's budget.")
        return np.arange(4), {}

    with ThreadPoolExecutor(2) as threads:
        leader = threads.submit(cache.get, "a", load, False)
        until(lambda: calls)
        follower = threads.submit(cache.get, "a", load, False)
        until(lambda: cache._flights["a"].followers)
        go.set()
    assert follower.result()[0].tolist() == [0, 1, 2, 3]
    assert (leader.exception() is not None) == leader_fails
    assert len(calls) == 1 + leader_fails


def test_what_a_request_writes_never_reaches_another():
    cache = DecodedMediaCache(100, "blake3")
    for _ in range(3):
        array, details = cache.get("a", lambda: (np.zeros(4), {"list": []}), False)
        assert (array.sum(), details) == (0, {"list": []})
        array += 1
        details["list"].append(1)


def test_eviction_spares_what_a_request_has_found():
    cache = DecodedMediaCache(100, "blake3")
    cache.get("a", lambda: (np.full(60, 1, np.uint8), {}), True)
    found, _ = cache.get("a", None, True)
    cache.get("b", lambda: (np.full(60, 2, np.uint8), {}), True)
    assert list(cache._entries) == ["b"]
    assert found.tolist() == [1] * 60


def test_concurrent_requests_keep_their_own_contexts(renderer):
    async def scope_of(salt):
        with renderer.media_front_end.loading(None, {"cache_salt": salt}, True):
            await asyncio.sleep(0)
            return current_context().scope

    async def both():
        return await asyncio.gather(scope_of("a"), scope_of("b")), current_context()

    assert asyncio.run(both()) == ([("a", None), ("b", None)], MediaContext())
