#!/usr/bin/env python3
# SPDX-License-Identifier: Apache-2.0
"""Write a small, weightless Qwen2-Audio model folder for `--load-format dummy`.

usage: make_audio_model.py FOLDER
"""

import sys

from make_model import byte_tokenizer
from transformers import Qwen2AudioConfig, Qwen2AudioProcessor, WhisperFeatureExtractor

AUDIO = ["<|audio_bos|>", "<|AUDIO|>", "<|audio_eos|>"]
TEMPLATE = (
    "{% for m in messages %}{% for c in m.content %}"
    "{% if c.type == 'text' %}{{ c.text }}{% else %}" + "".join(AUDIO) + "{% endif %}"
    "{% endfor %}{% endfor %}"
)


def main(folder: str) -> None:
    tokenizer = byte_tokenizer()
    tokenizer.add_tokens(AUDIO, special_tokens=True)
    Qwen2AudioConfig(
        architectures=["Qwen2AudioForConditionalGeneration"],
        audio_config={
            "d_model": 128,
            "encoder_layers": 2,
            "encoder_attention_heads": 2,
            "encoder_ffn_dim": 256,
            "num_mel_bins": 128,
        },
        text_config={
            "model_type": "qwen2",
            "vocab_size": 512,
            "hidden_size": 256,
            "num_hidden_layers": 2,
            "num_attention_heads": 2,
            "num_key_value_heads": 2,
            "intermediate_size": 512,
        },
        audio_token_index=tokenizer.get_vocab()["<|AUDIO|>"],
        dtype="bfloat16",
    ).save_pretrained(folder)
    Qwen2AudioProcessor(
        feature_extractor=WhisperFeatureExtractor(feature_size=128),
        tokenizer=tokenizer,
        chat_template=TEMPLATE,
    ).save_pretrained(folder)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
