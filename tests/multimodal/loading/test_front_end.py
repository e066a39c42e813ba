# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The renderer's front end gives each request its context, and its own only."""

import asyncio
from dataclasses import replace

import numpy as np
import pytest
import torch

from vllm.config import ModelConfig, VllmConfig
from vllm.multimodal.gpu.arena import FrameArena
from vllm.multimodal.loading.context import MediaContext, current_context
from vllm.multimodal.loading.front_end import MediaFrontEnd
from vllm.multimodal.media import MEDIA_CONNECTOR_REGISTRY, MediaConnector
from vllm.multimodal.prepare.packed_frames import PackedFrames
from vllm.renderers import renderer_from_config

from ..tiny_models import write_model
from ..video_decoders.test_frame_sink import decode_through_a_sink
from .test_repeats import pixels, render


@pytest.fixture(scope="module")
def renderer(tmp_path_factory):
    write_model("Qwen3VL", folder := tmp_path_factory.mktemp("model"))
    model = ModelConfig(str(folder), mm_processor_cache_gb=0)
    return renderer_from_config(VllmConfig(model_config=model))


def test_concurrent_requests_keep_their_own_contexts(renderer):
    async def scope_of(salt):
        with renderer.media_front_end.loading(None, {"cache_salt": salt}, True):
            await asyncio.sleep(0)
            return current_context().scope

    async def both():
        return await asyncio.gather(scope_of("a"), scope_of("b")), current_context()

    assert asyncio.run(both()) == ([("a", None), ("b", None)], MediaContext())


def test_a_front_end_without_a_processor_offers_nothing():
    context = MediaFrontEnd().context(None, {}, True)
    offers = (context.get_frame_fit, context.get_image_offer, context.get_processor)
    assert [offer() for offer in offers] == [None] * 3


def test_only_items_for_the_engine_may_use_the_arena(renderer):
    front_end = replace(renderer.media_front_end, arena=FrameArena(512))
    for for_engine in (False, True):
        context = front_end.context(None, {}, for_engine)
        assert bool(context.get_frame_fit().packer.allocate) == for_engine
        assert bool(context.get_image_offer().allocate) == for_engine


def test_a_clip_goes_to_the_engine_with_no_frame_read_on_the_host(
    renderer, monkeypatch
):
    expected = asyncio.run(render(renderer, backend="pyav"))
    arena = FrameArena(1 << 24)
    arena.has_reader = True
    front_end = replace(renderer.media_front_end, arena=arena)
    monkeypatch.setattr(renderer, "media_front_end", front_end)
    monkeypatch.delattr(PackedFrames, "numpy")
    decode_through_a_sink(monkeypatch, torch.device("cpu"))
    prompt = asyncio.run(render(renderer, backend="pyav"))
    assert renderer.frame_arena.offset_of(pixels(prompt)) == 0
    assert torch.equal(pixels(prompt), pixels(expected))
    assert prompt["prompt_token_ids"] == expected["prompt_token_ids"]


def test_a_processor_that_is_called_after_all_gets_an_array(renderer, monkeypatch):
    expected = asyncio.run(render(renderer))
    name = "vllm.model_executor.models.qwen3_vl.take_patches"
    monkeypatch.setattr(name, lambda *_, **__: None)
    assert torch.equal(pixels(asyncio.run(render(renderer))), pixels(expected))


def test_a_connectors_edit_to_the_frames_reaches_the_model(renderer, monkeypatch):
    class Blanking(MediaConnector):
        async def fetch_video_async(self, *args, **kwargs):
            video = await super().fetch_video_async(*args, **kwargs)
            assert type(video[0]) is np.ndarray
            video[0][:] = 7
            return video

    monkeypatch.setitem(MEDIA_CONNECTOR_REGISTRY.name2class, "http", Blanking)
    assert pixels(asyncio.run(render(renderer))).unique().tolist() == [7]
