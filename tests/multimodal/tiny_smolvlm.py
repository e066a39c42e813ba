# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A weightless SmolVLM2, whose template drops videos as the checkpoints' do."""

import transformers as hf

from vllm.config import ModelConfig

from .tiny_models import make_tokenizer

TEMPLATE = (
    "{% for line in messages[0]['content'] %}"
    "{% if line['type'] == 'text' %}{{ line['text'] }}"
    "{% elif line['type'] == 'image' %}{{ '<image>' }}{% endif %}{% endfor %}"
)
TOKENS = ["<fake_token_around_image>", "<global-img>", "<end_of_utterance>"]


def smolvlm_config(folder):
    tokenizer = make_tokenizer()
    tokenizer.add_tokens(TOKENS, special_tokens=True)
    side = {"longest_edge": 64}
    hf.SmolVLMConfig(
        architectures=["SmolVLMForConditionalGeneration"],
        image_token_id=tokenizer.convert_tokens_to_ids("<image>"),
        vision_config={"image_size": 64, "patch_size": 16},
    ).save_pretrained(folder)
    hf.SmolVLMProcessor(
        hf.SmolVLMImageProcessor(size=side, max_image_size=side),
        tokenizer,
        hf.SmolVLMVideoProcessor(size=side, max_image_size=side),
        image_seq_len=4,
        chat_template=TEMPLATE,
    ).save_pretrained(folder)
    return ModelConfig(str(folder), model_impl="transformers", max_model_len=2048)
