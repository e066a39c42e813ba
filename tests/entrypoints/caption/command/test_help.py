# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""What `vllm caption --help` says is true."""

import shlex
from pathlib import Path

import pytest
import regex as re

from vllm.entrypoints.caption.command.listing import job_of
from vllm.entrypoints.caption.inputs.manifests import ManifestReader
from vllm.entrypoints.cli.caption import CaptionSubcommand


@pytest.fixture
def text(capsys):
    with pytest.raises(SystemExit):
        CaptionSubcommand().parse(["--help"])
    return capsys.readouterr().out


def test_each_example_uses_only_the_commands_own_options(text):
    Path("labels.json").write_text('{"type": "object"}')
    Path("questions.yaml").write_text("place: Where?")
    examples = re.findall("(?m)^  vllm caption (.*)", text)
    assert len(examples) > 10
    for example in examples:
        args = CaptionSubcommand().parse(shlex.split(example))
        assert not args.serve_options and len(args.words) <= 1, example
        assert job_of(args).prompt


def test_each_column_that_it_names_is_read(text):
    section = text.partition("manifests:")[2].partition("examples:")[0]
    header = ",".join(re.findall(r"(?m)^    (\w+)", section))
    Path("m.csv").write_text(f"{header}\n/a.mp4,one,Why?,1:02.5,70")
    (clip,) = ManifestReader().read("m.csv")
    assert (clip.path, clip.id, clip.prompt) == ("/a.mp4", "one", "Why?")
    assert (clip.start, clip.end) == (62.5, 70)
