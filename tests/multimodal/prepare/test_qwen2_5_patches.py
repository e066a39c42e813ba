# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Qwen2.5-VL takes the decoders' patches, and its input stays as it was."""

from dataclasses import replace

import pytest
import torch
from PIL import Image

from vllm.config import VllmConfig
from vllm.multimodal.gpu.arena import FrameArena
from vllm.multimodal.inputs import nested_tensors_equal
from vllm.multimodal.loading.front_end import MediaFrontEnd
from vllm.multimodal.prepare.packed_frames import PackedFrames
from vllm.renderers import ChatParams, renderer_from_config

from ..chats import pixels
from ..tiny_video_models import model_config
from ..video_decoders.clips import data_url, encode
from ..video_decoders.test_frame_sink import decode_through_a_sink

PHOTO = {"type": "image_pil", "image_pil": Image.new("RGB", (90, 60), "red")}


def video(frames):
    data = encode(frames=frames, size=(640, 360), preset="ultrafast")
    return {"type": "video_url", "video_url": {"url": data_url(data)}}


@pytest.fixture(scope="module")
def renderer(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    config = model_config("Qwen2_5_VL", folder, mm_processor_cache_gb=0)
    return renderer_from_config(VllmConfig(model_config=config))


@pytest.fixture
def arena():
    arena = FrameArena(1 << 24)
    arena.has_reader = True
    return arena


@pytest.fixture
def render(renderer, monkeypatch):
    own = renderer.media_front_end

    def run(content, arena=None, is_early=True, front_end=own, **video):
        front_end = replace(front_end, arena=arena) if is_early else MediaFrontEnd()
        monkeypatch.setattr(renderer, "media_front_end", front_end)
        options = {"backend": "pyav", "video_backend": "opencv", "num_frames": 5}
        _, (prompt,) = renderer.render_chat(
            [[{"role": "user", "content": content}]],
            ChatParams(
                chat_template_content_format="string",
                media_io_kwargs={"video": options | video},
            ),
        )
        return prompt

    return run


def assert_same_input(prompt, expected):
    assert prompt["prompt_token_ids"] == expected["prompt_token_ids"]
    for modality, items in expected["mm_kwargs"].items():
        for ours, item in zip(prompt["mm_kwargs"][modality], items, strict=True):
            assert ours.keys() == item.keys()
            for name in item:
                assert ours[name].data.dtype == item[name].data.dtype
                assert nested_tensors_equal(ours[name].data.cpu(), item[name].data)


def test_a_clip_reaches_the_engine_with_no_frame_read_on_the_host(
    render, arena, monkeypatch
):
    expected = render([video(12)], is_early=False)
    monkeypatch.delattr(PackedFrames, "numpy")
    decode_through_a_sink(monkeypatch, torch.device("cpu"))
    prompt = render([video(12)], arena)
    assert arena.offset_of(pixels(prompt)) == 0
    assert_same_input(prompt, expected)


@pytest.mark.gpu
def test_nvdec_s_clip_stays_on_the_gpu(render, arena, renderer, monkeypatch):
    options = {"backend": "nvdec", "fallback": False}
    prompt = render([video(12)], arena, **options)
    assert pixels(prompt).is_cuda and arena.offset_of(pixels(prompt)) == 0
    fit = renderer.media_front_end.fits.get({})
    # The same pictures, made into patches by the processor.
    fits = type(renderer.media_front_end.fits)
    monkeypatch.setattr(fits, "get", lambda *_: replace(fit, packer=None))
    assert_same_input(prompt, render([video(12)], **options))


# Every frame of the shortest clip is decoded, so it has no patches.
@pytest.mark.parametrize("lengths", [(12,), (12, 20), (12, 4)])
@pytest.mark.parametrize(
    "device", ["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)]
)
def test_several_items_get_the_same_input(render, arena, monkeypatch, device, lengths):
    content = [PHOTO, *map(video, lengths)]
    expected = render(content, is_early=False)
    decode_through_a_sink(monkeypatch, torch.device(device))
    prompt = render(content, arena)
    assert_same_input(prompt, expected)
    assert (arena.leased_bytes > 0) == (len(lengths) == 1)
