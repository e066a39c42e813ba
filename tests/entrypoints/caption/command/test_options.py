# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
import json
from pathlib import Path

import pytest

from vllm.entrypoints.cli.caption import CaptionSubcommand


def parse(*arguments):
    return CaptionSubcommand().parse(["-o", "out.jsonl", *arguments])


def test_engine_options_mix_with_inputs_and_our_own():
    Path("engine.yaml").write_text("seed: 0\nmax-num-seqs: 2\n")
    args = parse(
        *("--max-model-len", "8k", "a", "--enforce-eager", "b_c", "-dp", "2"),
        *("--prompt", "- One. --two", "--media-io-kwargs.video.fps", "1"),
        *("--config", "engine.yaml", "--max_num_seqs=3", "--", "-d.mp4"),
    )
    assert (args.words, args.prompt) == (["a", "b_c", "-d.mp4"], "- One. --two")
    assert args.serve_options == {
        "max_model_len": 8000,
        "enforce_eager": True,
        "data_parallel_size": 2,
        "media_io_kwargs": {"video": {"fps": 1}},
        "seed": 0,
        "max_num_seqs": 3,
    }


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("--prompter=Hi", "unrecognized arguments: --prompter"),
        ("--limit=2", "unrecognized arguments: --limit"),
        ("--grpc-port=8001", "--grpc-port cannot be used here"),
        ("--port=8001", "--port cannot be used here"),
    ],
)
def test_a_bad_option_is_refused(argument, message, capsys):
    with pytest.raises(SystemExit):
        parse("a", argument)
    assert message in capsys.readouterr().err


def test_valid_references_and_clear_abbreviations_are_taken():
    schema = {
        "$defs": {"a": {"const": {"$ref": "#/no"}}},
        "items": {"$ref": "#/$defs/a"},
    }
    args = parse("a", "--json-schema", json.dumps(schema), "--tensor-parallel=2")
    assert (args.json_schema, args.serve_options) == (
        schema,
        {"tensor_parallel_size": 2},
    )
