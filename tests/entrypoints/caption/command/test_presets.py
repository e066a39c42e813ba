# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The engine and the output are told what `--preset fast` chooses."""

import asyncio
import shlex
from pathlib import Path

import pytest

from tests.entrypoints.launchers.harness import (
    events,
    make_clips,
    pretend_gpus,
    read_lines,
    running,
)
from tests.entrypoints.launchers.test_presets import ALL, CACHE, H100, WEIGHTS, model
from vllm.entrypoints.caption import api
from vllm.entrypoints.caption.job.spec import CaptionJob
from vllm.entrypoints.caption.runners.engines import own_engine
from vllm.entrypoints.caption.runners.in_flight import InFlight
from vllm.entrypoints.cli.caption import CaptionSubcommand
from vllm.entrypoints.launchers.presets import choose_preset

from .harness import OUT, caption


def test_the_printed_options_are_the_ones_that_it_sets():
    preset = choose_preset("fast", {"model": model()}, H100)
    flags = shlex.split(str(preset).partition(" sets ")[2].partition(". ")[0])
    args = CaptionSubcommand().parse(["a", "-o", "b", *flags])
    assert preset.options == ALL
    assert args.serve_options.pop("compilation_config").compile_mm_encoder
    assert args.serve_options == WEIGHTS | CACHE


def test_each_answer_records_what_its_engine_was_given(monkeypatch):
    pretend_gpus(monkeypatch, 1)
    Path("q.json").write_text('{"a": "Where?", "b": "Who?"}')
    options = ("--preset=fast", "--model", model(), "--questions=q.json", "-o", OUT)
    with (
        open("log", "w") as log,
        running("caption", make_clips("a"), *options, stderr=log) as process,
    ):
        assert process.wait() == 0
    assert "--preset fast sets --quantization" in Path("log").read_text()
    assert events("options")[0]["options"].items() >= ALL.items()
    recorded = [line["settings"]["engine"] for line in read_lines()]
    assert recorded == [ALL] * 2


@pytest.mark.parametrize(
    ("given", "limits", "width"),
    [
        ({}, InFlight(None, 1), 128),
        ({"kv_cache_dtype": "auto"}, InFlight(None, 1), 64),
        ({}, InFlight(None, 1, has_questions=True), 32),
        ({}, InFlight(5, 1), 5),
    ],
)
def test_an_fp8_cache_is_given_twice_the_clips(monkeypatch, given, limits, width):
    pretend_gpus(monkeypatch, 1)
    given, job = given | {"model": model()}, CaptionJob("", "Why?", 8, preset="fast")

    async def width_of_client():
        async with own_engine(given, H100, job, limits, Path("log")) as client:
            return client.width

    assert asyncio.run(width_of_client()) == width


def test_a_running_server_cannot_take_it(server, capsys):
    assert caption(make_clips("a"), server, "--preset=fast") == 2
    assert "Give it to the server" in capsys.readouterr().err
    with pytest.raises(ValueError, match="preset cannot change a running server"):
        api.caption(["a.mp4"], server=server.partition("=")[2], preset="fast")
