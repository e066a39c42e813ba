# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A chat's clip reaches the engine through the arena."""

import asyncio
from dataclasses import replace

import pytest
import torch

from vllm.multimodal.gpu.arena import FrameArena
from vllm.multimodal.prepare.packed_frames import PackedFrames

from ..chats import pixels, render
from ..tiny_models import make_renderer
from ..video_decoders.test_frame_sink import decode_through_a_sink


@pytest.fixture(scope="module")
def renderer(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    return make_renderer("Qwen3VL", folder, mm_processor_cache_gb=0)


def test_only_items_for_the_engine_may_use_the_arena(renderer):
    front_end = replace(renderer.media_front_end, arena=FrameArena(512))
    for for_engine in (False, True):
        context = front_end.context(None, {}, for_engine)
        assert bool(context.get_frame_fit().packer.allocate) == for_engine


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
    assert renderer.media_front_end.arena.offset_of(pixels(prompt)) == 0
    assert torch.equal(pixels(prompt), pixels(expected))
    assert prompt["prompt_token_ids"] == expected["prompt_token_ids"]
