# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
import argparse

import pytest

from vllm.entrypoints.caption.command.checks import check_options
from vllm.entrypoints.caption.command.options import add_options
from vllm.entrypoints.caption.job import CaptionError


def parse(word, *arguments):
    parser = argparse.ArgumentParser()
    add_options(parser)
    parser.set_defaults(words=[word], serve_options={})
    return parser.parse_args(["-o", "out.jsonl", *arguments])


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        (
            '--json-schema={"items": {"$ref": "#/$defs/a"}}',
            "#/$defs/a points at nothing",
        ),
        ('--json-schema={"$ref": "other.json"}', "other.json points at nothing"),
        ("--max-tokens=0", "not a positive whole number"),
        ("--prompt= ", "it is empty"),
        ("--json-schema=gone.json", "No such file"),
        ('--json-schema={"type": "text"}', "not a JSON Schema"),
        ('--extra-body={"stream": true}', "cannot set stream"),
        ("--report=a.mp4", "does not end in .html"),
    ],
)
def test_a_bad_value_is_refused(argument, message, capsys):
    with pytest.raises(SystemExit):
        parse("a", argument)
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("option", ["--prompt", "--json-schema", "--extra-body"])
def test_a_second_value_does_not_replace_the_first(option, capsys):
    with pytest.raises(SystemExit):
        parse("a", option, "{}", option, "{}")
    assert f"{option}: it can be given only once" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--export=a.csv"], "would overwrite an input"),
        (["--media=image", "--measure"], "are for videos"),
        (["--media=audio"], "cannot hear"),
        (["--send-paths"], "need --server"),
        (["--temperature=1", '--extra-body={"temperature": 0}'], "both set"),
    ],
)
def test_options_that_do_not_go_together_are_refused(arguments, message):
    check_options(parse("a.csv"))
    with pytest.raises(CaptionError, match=message):
        check_options(parse("a.csv", *arguments))
