# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""What `--preset fast` chooses, and that the engine and the output are told."""

import asyncio
import json
import shlex
from dataclasses import replace
from pathlib import Path

import pytest

from vllm.entrypoints.caption import api
from vllm.entrypoints.caption.job import Job
from vllm.entrypoints.caption.runners import own_engine
from vllm.entrypoints.caption.runners.client import Limits
from vllm.entrypoints.cli.caption import CaptionSubcommand
from vllm.entrypoints.launchers.presets import choose_preset
from vllm.entrypoints.launchers.video_defaults import Machine

from .harness import (
    OUT,
    caption,
    events,
    free_port,
    make_clips,
    pretend_gpus,
    read_lines,
    running,
    until,
)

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
        ({}, Limits(None, 1), 128),
        ({"kv_cache_dtype": "auto"}, Limits(None, 1), 64),
        ({}, Limits(None, 1, has_questions=True), 32),
        ({}, Limits(5, 1), 5),
    ],
)
def test_an_fp8_cache_is_given_twice_the_clips(monkeypatch, given, limits, width):
    pretend_gpus(monkeypatch, 1)
    given, job = given | {"model": model()}, Job("", "Why?", 8, preset="fast")

    async def width_of_client():
        async with own_engine(given, H100, job, limits, Path("log")) as client:
            return client.width

    assert asyncio.run(width_of_client()) == width


@pytest.mark.parametrize(
    ("given", "preset", "clips", "per_task", "tasks"),
    [
        ({}, None, None, 8, 16),
        ({}, "fast", None, 8, 32),
        (CACHE | {"data_parallel_size": 2}, None, None, 16, 32),
        (CACHE, "fast", 5, 1, 10),
    ],
)
def test_ray_queues_more_tasks_for_fp8(given, preset, clips, per_task, tasks):
    from vllm.entrypoints.caption.runners.ray_runner import _queue_shape

    job, limits = Job("", "Why?", 8, preset=preset), Limits(clips, 1)
    assert _queue_shape(given, job, limits, is_cpu=False) == (per_task, tasks)


def test_every_replica_gets_it(monkeypatch):
    pretend_gpus(monkeypatch, 2)
    options = (model(), "--preset=fast", "--port", free_port())
    with open("log", "w") as log, running("replicas", *options, stdout=log):
        until(lambda: "All replicas are serving" in Path("log").read_text())
    assert Path("log").read_text().count("--preset fast sets --quantization") == 1
    assert [e["options"]["kv_cache_dtype"] for e in events("options")] == ["fp8"] * 2


def test_a_running_server_cannot_take_it(server, capsys):
    assert caption(make_clips("a"), server, "--preset=fast") == 2
    assert "Give it to the server" in capsys.readouterr().err
    with pytest.raises(ValueError, match="preset cannot change a running server"):
        api.caption(["a.mp4"], server=server.partition("=")[2], preset="fast")
