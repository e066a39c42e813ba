# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The Transformers backend gives SmolVLM2 a video as a video, with its times."""

import pytest
from PIL import Image

from vllm.config import VllmConfig
from vllm.multimodal.utils import encode_image_url
from vllm.renderers import ChatParams, renderer_from_config

from .tiny_smolvlm import smolvlm_config
from .video_decoders.clips import data_url, encode


@pytest.fixture(scope="module")
def renderer(tmp_path_factory):
    config = smolvlm_config(tmp_path_factory.mktemp("model"))
    return renderer_from_config(VllmConfig(model_config=config))


def render(renderer, rate, *more):
    video = {"type": "video_url", "video_url": {"url": data_url(encode(rate=rate))}}
    _, (prompt,) = renderer.render_chat(
        [[{"role": "user", "content": [video, *more]}]],
        ChatParams(
            chat_template_content_format="openai",
            media_io_kwargs={"video": {"num_frames": 2}},
        ),
    )
    return prompt


def test_frames_arrive_under_the_video_key_with_their_times(renderer):
    prompt = render(renderer, 5)
    (item,) = prompt["mm_kwargs"]["video"]
    assert item["pixel_values_videos"].data.shape[-4:] == (2, 3, 64, 64)
    assert "Frame from 00:07" in renderer.tokenizer.decode(prompt["prompt_token_ids"])


def test_a_video_with_an_image_is_refused(renderer):
    url = encode_image_url(Image.new("RGB", (64, 64)))
    with pytest.raises(ValueError, match="cannot mix images and videos"):
        # Another clip: one from the cache never meets the image in the processor.
        render(renderer, 25, {"type": "image_url", "image_url": {"url": url}})
