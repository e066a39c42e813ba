# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The options for what the model is asked."""

import argparse

from ...requests.checks import json_schema, prompt_text
from ...requests.questions import read_questions
from .. import option_types as types
from ..option_types import explained


def add_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("what to ask")
    add = group.add_argument
    add("--model", help="Default: Qwen3-VL with a GPU, SmolVLM2 without one.")
    prompt = group.add_mutually_exclusive_group().add_argument
    prompt(
        "--prompt",
        type=explained(prompt_text),
        action=types.Once,
        metavar="TEXT",
        help="For clips without a prompt of their own. Default: Describe this video.",
    )
    prompt(
        "--prompt-file",
        type=explained(types.prompt_file),
        action=types.Once,
        metavar="FILE",
        help="The same, from a file.",
    )
    prompt(
        "--prompt-template",
        type=explained(prompt_text),
        action=types.Once,
        metavar="TEXT",
        help="A prompt in which {name} stands for the row's cell in that column.",
    )
    prompt(
        "--questions",
        type=explained(read_questions),
        action=types.Once,
        metavar="FILE",
        help="Several prompts by name, in YAML or JSON. Each may have a schema.",
    )
    add(
        "--system-prompt",
        type=explained(prompt_text),
        action=types.Once,
        metavar="TEXT",
        help="Put before each clip.",
    )
    add(
        "--json-schema",
        type=explained(json_schema),
        action=types.Once,
        metavar="FILE|JSON",
        help="Hold answers to this schema, and store them parsed as `labels`.",
    )
    add(
        "--max-tokens",
        type=explained(types.count),
        default=256,
        metavar="N",
        help="The longest caption. Default: %(default)s.",
    )
    add(
        "--temperature",
        type=explained(types.not_negative),
        metavar="T",
        help="Default: 0.",
    )
    add(
        "--fps",
        type=explained(types.positive),
        metavar="N",
        help="Frames for each second.",
    )
    add(
        "--num-frames",
        type=explained(types.count),
        metavar="N",
        help="Frames for each clip; with --fps, the most.",
    )
    add(
        "--extra-body",
        type=explained(types.extra_body),
        action=types.Once,
        default={},
        metavar="FILE|JSON",
        help='More fields for each chat request, such as {"top_p": 0.9}.',
    )
