# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Run `vllm caption` in this process."""

from pathlib import Path

from tests.entrypoints.launchers.harness import read_lines
from vllm.entrypoints.caption.command.run import run
from vllm.entrypoints.cli.caption import CaptionSubcommand

OUT = Path("out.jsonl")


def caption(*arguments):
    """`vllm caption` in this process. Returns its exit status."""
    return run(CaptionSubcommand().parse(["-o", str(OUT), *map(str, arguments)]))


def captioned():
    """The text of each clip that has a caption for the default prompt, sorted."""
    captions = (line["caption"] for line in read_lines() if "caption" in line)
    return sorted(text.removeprefix("Describe this video. ") for text in captions)
