# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""What `--preset fast` chooses."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from vllm.entrypoints.launchers.presets import choose_preset
from vllm.entrypoints.launchers.video_defaults import Machine

H100 = Machine(16, ("GPU-a",), 80 << 30, False, 90)
WEIGHTS, CACHE = {"quantization": "fp8_per_channel"}, {"kv_cache_dtype": "fp8"}
ENCODER = {"compilation_config": {"compile_mm_encoder": True}}
ALL = WEIGHTS | CACHE | ENCODER
AWQ = {"quantization_config": {"quant_method": "awq"}}


def model(**config):
    """Its folder's name does not tell what it is, as with most fine-tuned models."""
    Path("mine").mkdir(exist_ok=True)
    Path("mine/config.json").write_text(json.dumps({"model_type": "qwen3_vl"} | config))
    return str(Path("mine").absolute())


@pytest.mark.parametrize(
    ("config", "given", "options"),
    [
        ({}, {"dtype": "bfloat16"}, ALL),
        ({}, {"enforce_eager": True}, WEIGHTS | CACHE),
        ({}, {"optimization_level": 0}, WEIGHTS | CACHE),
        ({}, {"compilation_config": {"mode": 0}}, WEIGHTS | CACHE),
        ({}, {"kv_cache_dtype": "auto"}, WEIGHTS | ENCODER),
        ({}, {"quantization": "fp8_per_block"}, CACHE | ENCODER),
        ({}, {"quantization_config": {"linear": "mxfp8"}}, CACHE | ENCODER),
        (AWQ, {}, CACHE | ENCODER),
        ({"text_config": AWQ}, {}, CACHE | ENCODER),
    ],
)
def test_the_user_and_the_checkpoint_come_first(config, given, options):
    given = given | {"model": model(**config)}
    assert choose_preset("fast", given, H100).options == options


@pytest.mark.parametrize(
    ("machine", "config", "given", "cause"),
    [
        (Machine(2), {}, {}, "on this hardware"),
        (replace(H100, compute_capability=80), {}, {}, "on this hardware"),
        (H100, {"model_type": "smolvlm"}, {}, "for smolvlm"),
        (H100, {}, {"dtype": "float32"}, "only with bfloat16"),
        (H100, {}, {"model": "/no/such/model"}, "config.json cannot be read"),
        (H100, AWQ, CACHE | ENCODER, "nothing to set"),
    ],
)
def test_it_says_why_it_sets_nothing(machine, config, given, cause):
    preset = choose_preset("fast", {"model": model(**config)} | given, machine)
    assert preset.options == {} and cause in str(preset)
