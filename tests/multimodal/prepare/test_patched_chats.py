# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Patches from the decode threads never hide a clip from code that needs it."""

import asyncio

import numpy as np
import pytest
import torch

from vllm.multimodal.media import MEDIA_CONNECTOR_REGISTRY, MediaConnector

from ..chats import pixels, render
from ..tiny_models import make_renderer


@pytest.fixture(scope="module")
def renderer(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    return make_renderer("Qwen3VL", folder, mm_processor_cache_gb=0)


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
