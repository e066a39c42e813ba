# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Renderers that the tests of a file share, and a way to look inside them."""

from functools import cache

import pybase64 as base64
import pytest

from vllm.config import ModelConfig, VllmConfig
from vllm.multimodal import gpu_ipc_memory
from vllm.multimodal.loading.front_end import MediaFrontEnd
from vllm.multimodal.prepare import prepared_image
from vllm.renderers import ChatParams, renderer_from_config

from ..tiny_models import write_model


@pytest.fixture(scope="module")
def renderer_of(tmp_path_factory):
    @cache
    def create(family, backend="pil"):
        write_model(family, folder := tmp_path_factory.mktemp(family))
        config = ModelConfig(
            str(folder),
            trust_remote_code=True,
            dtype="float32",
            max_model_len=16384,
            mm_processor_cache_gb=0.001,
            mm_ipc_gpu_memory_gb=0.5,
            media_io_kwargs={"image": {"image_backend": backend}},
        )
        return renderer_from_config(VllmConfig(model_config=config))

    return create


@pytest.fixture
def render(renderer_of, monkeypatch):
    """Tokens, hashes and tensors; and whether the prepared pixels were used."""
    monkeypatch.setattr(gpu_ipc_memory, "_GLOBAL_POOL", None)
    looked_at, load = [], prepared_image.PreparedImage.load
    made, init = [], prepared_image.PreparedImage.__init__
    patch = monkeypatch.setattr
    patch(
        prepared_image.PreparedImage, "load", lambda s: looked_at.append(1) or load(s)
    )
    patch(
        prepared_image.PreparedImage, "__init__", lambda *a: made.append(1) or init(*a)
    )

    def run(family, *files, options=None, early=True, backend="pil"):
        renderer = renderer_of(family, backend)
        renderer.clear_mm_cache()
        made.clear(), looked_at.clear()
        urls = [f"data:x/y;base64,{base64.b64encode(f).decode()}" for f in files]
        content = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
        with monkeypatch.context() as inner:
            if not early:
                inner.setattr(renderer, "media_front_end", MediaFrontEnd())
            _, (prompt,) = renderer.render_chat(
                [[{"role": "user", "content": content}]],
                ChatParams(
                    chat_template_content_format="string", mm_processor_kwargs=options
                ),
                prompt_extras={"mm_processor_kwargs": options},
            )
        # The cache leaves out the second copy of an image that it has kept.
        tensors = [item and item.get_data() for item in prompt["mm_kwargs"]["image"]]
        was_used = bool(made) and not looked_at
        return prompt["prompt_token_ids"], prompt["mm_hashes"], tensors, was_used

    return run
