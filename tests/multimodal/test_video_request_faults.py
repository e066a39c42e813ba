# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A request's wrong video option, or a clip too short for the model, is a 400."""

import pytest

from vllm.entrypoints.serve.exception_handling.error_response import (
    create_error_response,
)
from vllm.multimodal.media import MediaConnector, VideoMediaIO
from vllm.multimodal.video import VIDEO_LOADER_REGISTRY
from vllm.renderers import ChatParams

from .tiny_models import make_renderer
from .video_decoders.clips import data_url, encode


@pytest.mark.parametrize(
    "options",
    [
        {"video_backend": "nothing"},
        {"backend": "torchcodec", "frame_recovery": True},
        {"backend": "nothing"},
    ],
    ids=str,
)
def test_a_requests_wrong_option_is_a_400(tmp_path, options):
    (tmp_path / "clip").write_bytes(encode())
    connector = MediaConnector({"video": options}, allowed_local_media_path=tmp_path)
    with pytest.raises(ValueError) as caught:
        connector.fetch_video((tmp_path / "clip").as_uri())
    assert create_error_response(caught.value).error.code == 400


def test_a_clip_too_short_for_qwen2_vl_says_so():
    with pytest.raises(ValueError, match="at least 2 frames of a video"):
        VIDEO_LOADER_REGISTRY.load("qwen2_vl").load_bytes(encode(frames=1))


def test_a_clip_too_short_for_qwen3_vl_says_so(tmp_path):
    url = data_url(encode(frames=1))
    content = [{"type": "video_url", "video_url": {"url": url}}]
    with pytest.raises(ValueError, match="at least 2 frames of a video, but got 1"):
        make_renderer("Qwen3VL", tmp_path).render_chat(
            [[{"role": "user", "content": content}]],
            ChatParams(chat_template_content_format="string"),
        )


def test_a_request_cannot_set_resource_options():
    configured = {"backend": "torchcodec", "num_ffmpeg_threads": 2}
    names = "num_ffmpeg_threads hw_decoders pool_size timeout_sec max_width max_height"
    asked = dict.fromkeys(names.split(), 9999)
    assert VideoMediaIO.merge_kwargs(configured, asked) == configured
