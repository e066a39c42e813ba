# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""SmolVLM2's chat template leaves a placeholder for each video."""

from vllm.renderers.hf import resolve_chat_template
from vllm.tokenizers import cached_tokenizer_from_config

from .tiny_smolvlm import smolvlm_config


def test_a_video_keeps_its_place_among_text_and_images(tmp_path):
    config = smolvlm_config(tmp_path)
    tokenizer = cached_tokenizer_from_config(config)
    template = resolve_chat_template(tokenizer, None, None, model_config=config)
    content = [{"type": "image"}, {"type": "video"}, {"type": "text", "text": "Why?"}]
    prompt = tokenizer.apply_chat_template(
        [{"role": "user", "content": content}], chat_template=template, tokenize=False
    )
    assert prompt == "<image><video>Why?"
