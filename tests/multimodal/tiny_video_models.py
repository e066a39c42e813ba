# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Weightless models of the families whose processors need more than a tokenizer."""

import json
import shutil

import transformers as hf

from vllm import ModelRegistry
from vllm.config import ModelConfig

from . import minicpm_code
from .tiny_models import TEMPLATE, make_tokenizer, write_model
from .tiny_smolvlm import smolvlm_config


def _imported(architecture):
    """Else vLLM would start an interpreter to look at the class, which is slow."""
    model = ModelRegistry.models[architecture].load_model_cls()
    ModelRegistry.register_model(architecture, model)
    return architecture


def _tokenizer(*more, **named):
    tokenizer = make_tokenizer()
    tokenizer.add_tokens(list(more), special_tokens=True)
    return hf.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer.backend_tokenizer,
        eos_token=tokenizer.eos_token,
        pad_token=tokenizer.pad_token,
        chat_template=TEMPLATE,
        extra_special_tokens={f"{name}_token": text for name, text in named.items()},
    )


def _write_omni(family, folder):
    is_second = family == "Qwen2_5Omni"
    marks = ("IMAGE", "VIDEO", "AUDIO", "vision_bos", "vision_eos")
    if not is_second:
        marks = ("image_pad", "video_pad", "audio_pad", "vision_start", "vision_end")
    names = ("image", "video", "audio", "vision_bos", "vision_eos")
    tokens = {name: f"<|{mark}|>" for name, mark in zip(names, marks)}
    tokenizer = _tokenizer(**tokens, audio_bos="<|a|>", audio_eos="<|/a|>")
    patch_size = 14 if is_second else 16
    _imported(f"{family}ThinkerForConditionalGeneration")
    config = getattr(hf, f"{family}Config")(
        architectures=[f"{family}ForConditionalGeneration"],
        thinker_config={"vision_config": {"patch_size": patch_size}},
    )
    config.save_pretrained(folder)
    getattr(hf, f"{family}Processor")(
        image_processor=hf.Qwen2VLImageProcessor(patch_size=patch_size),
        video_processor=hf.Qwen2VLVideoProcessor(patch_size=patch_size),
        feature_extractor=hf.WhisperFeatureExtractor(feature_size=128),
        tokenizer=tokenizer,
        chat_template=TEMPLATE,
    ).save_pretrained(folder)


def _write_nemotron(family, folder):
    """The checkpoints bring their own configuration class. The processor is vLLM's."""
    config = {
        "architectures": [_imported("NemotronH_Nano_VL_V2")],
        "model_type": "tiny_nemotron",
        "auto_map": {"AutoConfig": "config.Config"},
        "text_config": hf.NemotronHConfig(max_position_embeddings=16384).to_dict(),
        "vision_config": {
            "args": {},
            "video_target_num_patches": 256,
            "video_maintain_aspect_ratio": True,
        },
        "force_image_size": 128,
        "patch_size": 16,
        "downsample_ratio": 0.5,
        "use_thumbnail": True,
        "norm_mean": [0.5] * 3,
        "norm_std": [0.25] * 3,
    }
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "config.py").write_text(
        "from transformers import NemotronHConfig, PreTrainedConfig as Base\n"
        "class Config(Base):\n"
        "    model_type = 'tiny_nemotron'\n"
        "    def __init__(self, text_config=None, vision_config=None, **kwargs):\n"
        "        self.text_config = NemotronHConfig(**(text_config or {}))\n"
        "        self.vision_config = Base(**(vision_config or {}))\n"
        "        super().__init__(**kwargs)\n"
    )
    make_tokenizer().save_pretrained(folder)


def _write_gemma(family, folder):
    marks = {name: f"<|{name}|>" for name in ("image", "audio", "boi", "eoi", "boa")}
    tokenizer = _tokenizer(**marks, eoa="<|eoa|>")
    token = tokenizer.convert_tokens_to_ids
    getattr(hf, f"{family}Config")(
        architectures=[_imported(f"{family}ForConditionalGeneration")],
        vision_config={"default_output_length": 280},
        boi_token_id=token("<|boi|>"),
        eoi_token_id=token("<|eoi|>"),
    ).save_pretrained(folder)
    getattr(hf, f"{family}Processor")(
        feature_extractor=getattr(hf, f"{family}AudioFeatureExtractor")(),
        image_processor=getattr(hf, f"{family}ImageProcessor")(),
        video_processor=getattr(hf, f"{family}VideoProcessor")(),
        tokenizer=tokenizer,
        chat_template=TEMPLATE,
    ).save_pretrained(folder)


def _write_internvl(family, folder):
    tokenizer = _tokenizer(
        start_image="<img>",
        end_image="</img>",
        context_image="<IMG_CONTEXT>",
        video="<video>",
    )
    architectures = [_imported("InternVLForConditionalGeneration")]
    hf.InternVLConfig(architectures=architectures).save_pretrained(folder)
    hf.InternVLProcessor(
        image_processor=hf.GotOcr2ImageProcessor(size={"height": 112, "width": 112}),
        video_processor=hf.InternVLVideoProcessor(),
        tokenizer=tokenizer,
        image_seq_length=16,
        chat_template=TEMPLATE,
    ).save_pretrained(folder)


def _write_molmo(family, folder):
    marks = {
        "image_patch_id": "<im_patch>",
        "frame_start_token_id": "<frame_start>",
        "frame_end_token_id": "<frame_end>",
        "image_col_id": "<im_col>",
        "image_start_token_id": "<im_start>",
        "image_end_token_id": "<im_end>",
        "low_res_image_start_token_id": "<low_res_im_start>",
        "image_low_res_id": "<im_low>",
    }
    tokenizer = _tokenizer(*marks.values())
    ids = {name: tokenizer.convert_tokens_to_ids(mark) for name, mark in marks.items()}
    architectures = [_imported("Molmo2ForConditionalGeneration")]
    hf.Molmo2Config(architectures=architectures, **ids).save_pretrained(folder)
    hf.Molmo2Processor(
        image_processor=hf.Molmo2ImageProcessor(),
        video_processor=hf.Molmo2VideoProcessor(),
        tokenizer=tokenizer,
        chat_template=TEMPLATE,
    ).save_pretrained(folder)


def _write_minicpm(family, folder):
    marks = {"image": "<|image_pad|>", "video": "<|video_pad|>"}
    for name in ("image", "slice", "image_id"):
        marks |= {f"{name}_start": f"<{name}>", f"{name}_end": f"</{name}>"}
    architectures = [_imported(f"{family}ForConditionalGeneration")]
    getattr(hf, f"{family}Config")(architectures=architectures).save_pretrained(folder)
    getattr(hf, f"{family}Processor")(
        image_processor=hf.MiniCPMV4_6ImageProcessor(),
        video_processor=hf.MiniCPMV4_6VideoProcessor(),
        tokenizer=_tokenizer(**marks),
        chat_template=TEMPLATE,
    ).save_pretrained(folder)


def _write_older_minicpm(family, folder):
    config = {
        "architectures": [_imported(family)],
        "model_type": minicpm_code.Config.model_type,
        "auto_map": {"AutoConfig": "minicpm_code.Config"},
        "version": 2.6,
    }
    (folder / "config.json").write_text(json.dumps(config))
    # vLLM takes only the tokenizer and the feature extractor from the processor.
    processors = {
        "processor_class": "WhisperProcessor",
        "feature_extractor_type": "WhisperFeatureExtractor",
        "auto_map": {"AutoImageProcessor": "minicpm_code.ImageProcessor"},
    }
    (folder / "preprocessor_config.json").write_text(json.dumps(processors))
    shutil.copy(minicpm_code.__file__, folder)
    _tokenizer("<unk>", "</image>").save_pretrained(folder)
    path = folder / "tokenizer_config.json"
    own = {"AutoTokenizer": [None, "minicpm_code.Tokenizer"]}
    more = {"auto_map": own, "tokenizer_class": "Tokenizer", "bos_token": "<img>"}
    path.write_text(json.dumps(json.loads(path.read_text()) | more))


def _write_smolvlm(family, folder):
    _imported("TransformersMultiModalForCausalLM")
    smolvlm_config(folder)


_WRITERS = {
    "Qwen2_5Omni": _write_omni,
    "Qwen3OmniMoe": _write_omni,
    "Nemotron": _write_nemotron,
    "Gemma4": _write_gemma,
    "Gemma4Unified": _write_gemma,
    "InternVLHf": _write_internvl,
    "MiniCPMV": _write_older_minicpm,
    "MiniCPMO": _write_older_minicpm,
    "MiniCPMV4_6": _write_minicpm,
    "MiniCPMV4_7": _write_minicpm,
    "Molmo2": _write_molmo,
    "SmolVLM": _write_smolvlm,
}


def model_config(family, folder, **options):
    """It takes the families of `write_model` too."""
    _WRITERS.get(family, write_model)(family, folder)
    if family not in _WRITERS:
        _imported(*json.loads((folder / "config.json").read_text())["architectures"])
    if family == "SmolVLM":
        options |= {"model_impl": "transformers", "max_model_len": 2048}
    return ModelConfig(str(folder), trust_remote_code=True, **options)
