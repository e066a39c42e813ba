# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Patches from the decode threads never hide a clip from code that needs it."""

import asyncio
import json

import numpy as np
import pytest
import torch
from transformers import Qwen4ExpConfig

from vllm.config import ModelConfig
from vllm.multimodal import MULTIMODAL_REGISTRY
from vllm.multimodal.media import (
    MEDIA_CONNECTOR_REGISTRY,
    ImageMediaIO,
    MediaConnector,
    VideoMediaIO,
)
from vllm.multimodal.prepare.fit import offering_frame_fit
from vllm.multimodal.prepare.packed_frames import PackedFrames
from vllm.multimodal.prepare.patch_layout import PatchLayout

from ..chats import pixels, render
from ..tiny_models import make_renderer, write_model
from ..video_decoders.clips import encode

SMALL = {"size": {"shortest_edge": 4096, "longest_edge": 100_000}}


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


def test_patches_of_another_size_than_the_processor_s_are_not_taken(renderer):
    expected = pixels(asyncio.run(render(renderer, options=SMALL)))
    fit = renderer.mm_processor.info.get_video_frame_fit({})
    with offering_frame_fit(lambda: fit):
        data = encode(frames=40, size=(640, 360), preset="ultrafast")
        video = VideoMediaIO(ImageMediaIO(), video_backend="qwen3_vl").load_bytes(data)
    assert isinstance(video.media[0], PackedFrames)
    processor = renderer.mm_processor
    prompt = processor(
        "<|vision_start|><|video_pad|><|vision_end|>",
        processor.info.parse_mm_data({"video": [video]}),
        hf_processor_mm_kwargs=SMALL,
    )
    assert len(pixels(prompt)) <= len(expected)


def test_qwen4_takes_qwen3_vl_s_path(tmp_path):
    write_model("Qwen3VL", tmp_path)
    values = json.loads((tmp_path / "config.json").read_text())
    ids = {name: value for name, value in values.items() if name.endswith("token_id")}
    architectures = ["Qwen4ExpForConditionalGeneration"]
    Qwen4ExpConfig(architectures=architectures, **ids).save_pretrained(tmp_path)
    model = ModelConfig(str(tmp_path), mm_processor_cache_gb=0)
    processor = MULTIMODAL_REGISTRY.create_processor(model)
    info = processor.info
    assert type(info).__name__ == "Qwen4ExpProcessingInfo"
    fit = info.get_video_frame_fit({})
    assert (fit.packer.layout, fit.frames_per_timestamp) == (PatchLayout(16, 2, 2), 2)
    assert type(processor).__name__ == "Qwen3VLMultiModalProcessor"
