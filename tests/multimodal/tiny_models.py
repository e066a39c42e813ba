# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Weightless model folders: a configuration and the family's real processor."""

import json

import transformers as hf
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from vllm.config import ModelConfig, VllmConfig
from vllm.renderers import renderer_from_config

SPECIAL_TOKENS = """
<|endoftext|> <|vision_start|> <|vision_end|> <|image_pad|> <|video_pad|> <|image|>
<|video|> <|begin_of_image|> <|end_of_image|> <|begin_of_video|> <|end_of_video|>
<image> <video> <img> </img> <IMG_CONTEXT>
""".split()  # noqa: SIM905
TEMPLATE = "{% for message in messages %}{{ message.content }}{% endfor %}"


def make_tokenizer():
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    core = Tokenizer(models.BPE({c: i for i, c in enumerate(alphabet)}, []))
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    core.add_special_tokens(SPECIAL_TOKENS)
    end = SPECIAL_TOKENS[0]
    return hf.PreTrainedTokenizerFast(
        tokenizer_object=core, eos_token=end, pad_token=end, chat_template=TEMPLATE
    )


def _write_internvl(folder, tokenizer):
    config = {
        "architectures": ["InternVLChatModel"],
        "model_type": "internvl_chat",
        "text_config": hf.Qwen2Config().to_dict(),
        "vision_config": {"image_size": 112, "patch_size": 14},
        "downsample_ratio": 0.5,
        "min_dynamic_patch": 1,
        "max_dynamic_patch": 2,
        "dynamic_image_size": True,
        "use_thumbnail": True,
        "auto_map": {"AutoConfig": "config.Config"},
    }
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "config.py").write_text(
        "from transformers import PreTrainedConfig as Base, Qwen2Config\n"
        "class Config(Base):\n"
        "    model_type = 'internvl_chat'\n"
        "    def __init__(self, text_config=None, vision_config=None, **kwargs):\n"
        "        self.text_config = Qwen2Config(**(text_config or {}))\n"
        "        self.vision_config = Base(**(vision_config or {}))\n"
        "        super().__init__(**kwargs)\n"
    )
    tokenizer.save_pretrained(folder)


def write_model(family, folder):
    """Frames of 640x360 are larger than what each of these processors wants."""
    tokenizer = make_tokenizer()
    if family == "InternVL":
        return _write_internvl(folder, tokenizer)

    token = tokenizer.convert_tokens_to_ids
    ids = {
        "image_token_id": token("<|image_pad|>"),
        "video_token_id": token("<|video_pad|>"),
        "vision_start_token_id": token("<|vision_start|>"),
        "vision_end_token_id": token("<|vision_end|>"),
    }
    per_clip = {"shortest_edge": 4096, "longest_edge": 300_000}
    if family in ("Qwen2VL", "Qwen2_5_VL"):
        image = hf.Qwen2VLImageProcessor()
        video = hf.Qwen2VLVideoProcessor(size={**per_clip, "longest_edge": 60_000})
    elif family in ("Qwen3VL", "Qwen3VLMoe"):
        image = hf.Qwen2VLImageProcessor(patch_size=16)
        video = hf.Qwen3VLVideoProcessor(size=per_clip)
    elif family == "Glm4v":
        image, video = hf.Glm4vImageProcessor(), hf.Glm4vVideoProcessor(size=per_clip)
        ids = {
            "image_token_id": token("<|image|>"),
            "video_token_id": token("<|video|>"),
        }
        for kind in ("image", "video"):
            ids[f"{kind}_start_token_id"] = token(f"<|begin_of_{kind}|>")
            ids[f"{kind}_end_token_id"] = token(f"<|end_of_{kind}|>")
    else:
        image = hf.LlavaOnevisionImageProcessor()
        video = hf.LlavaOnevisionVideoProcessor()
        ids = {"image_token_id": token("<image>"), "video_token_id": token("<video>")}
        ids["vision_config"] = {"image_size": 384, "patch_size": 14}

    architectures = [f"{family}ForConditionalGeneration"]
    config = getattr(hf, f"{family}Config")(architectures=architectures, **ids)
    config.save_pretrained(folder)
    extra = {"num_image_tokens": 729} if family == "LlavaOnevision" else {}
    getattr(hf, f"{family.removesuffix('Moe')}Processor")(
        image_processor=image,
        video_processor=video,
        tokenizer=tokenizer,
        chat_template=TEMPLATE,
        **extra,
    ).save_pretrained(folder)


def make_renderer(family, folder, **options):
    write_model(family, folder)
    config = ModelConfig(str(folder), **options)
    return renderer_from_config(VllmConfig(model_config=config))
