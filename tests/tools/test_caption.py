# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The README's command, with real weights, through the `openai` client."""

import json
import subprocess

import demo
import openai
import pybase64 as base64
import pytest
import regex as re
from servers import VLLM

from tests.entrypoints.caption.web import Site


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    return tmp_path_factory.mktemp("serve") / "log"


@pytest.fixture(scope="module")
def url(log):
    with demo.serve(demo.ON_CPU, log) as server:
        server.wait_until_ready()
        yield server.url


def test_the_processor_is_warm_before_the_first_request(url, log):
    assert "Multi-modal warmup completed" in log.read_text()


@pytest.mark.parametrize(
    ("clip", "words", "other_words"),
    [
        ("bigbuckbunny.mp4", ["rabbit", "bunny"], ["street"]),
        ("carphone_pristine.mp4", ["man"], ["rabbit", "bunny"]),
    ],
)
def test_the_caption_is_of_the_clip(url, clip, words, other_words):
    caption = demo.caption(url, demo.sample_clip(clip).read_bytes())
    found = set(re.findall("[a-z]+", caption.lower()))
    assert found.intersection(words), caption
    assert not found.intersection(other_words), caption


@pytest.mark.parametrize(
    ("data", "cause"), [(b"", "empty"), (b"<html>Not found</html>", "web page")]
)
def test_a_bad_file_is_a_400_that_names_the_cause(url, data, cause):
    with pytest.raises(openai.BadRequestError, match=cause):
        demo.caption(url, data)


def test_a_video_with_an_image_is_refused_and_the_engine_lives(url):
    client = openai.OpenAI(base_url=f"{url}/v1", api_key="none")
    # A clip of its own: one from the cache never meets the image in the processor.
    clip = demo.sample_clip("carphone_distorted.mp4").read_bytes()
    image = b"P6 32 32 255 " + bytes(32 * 32 * 3)
    content = [
        {
            "type": kind,
            kind: {"url": f"data:x/y;base64,{base64.b64encode(data).decode()}"},
        }
        for kind, data in [("video_url", clip), ("image_url", image)]
    ]

    def ask(content):
        messages = [{"role": "user", "content": content}]
        return client.chat.completions.create(
            model=demo.ON_CPU[0], messages=messages, max_tokens=1
        )

    with pytest.raises(openai.BadRequestError, match="cannot mix images and videos"):
        ask(content)
    assert ask("Hello").usage.completion_tokens == 1


def test_vllm_caption_gives_labels_and_the_true_times(url, tmp_path):
    # The server has this clip cached, and must still tell how it was read.
    clip, output = demo.sample_clip(), tmp_path / "out.jsonl"
    animals = {"animal": {"enum": ["fish", "rabbit"]}}
    schema = {"properties": animals, "required": ["animal"], "type": "object"}
    schema["additionalProperties"] = False
    command = [*VLLM, "caption", clip, "-o", output, "--server", url]
    command += ["--prompt=Which animal is this?", "--json-schema", json.dumps(schema)]
    subprocess.run(command, check=True)
    line = json.loads(output.read_text())
    assert line["labels"] == {"animal": "rabbit"}
    # 132 frames at 25 a second.
    assert line["timestamps"] == [frame / 25 for frame in (0, 43, 87, 131)]
    assert (line["decoder"], line["model"]) == ("pyav", demo.ON_CPU[0])


def test_vllm_caption_waits_for_a_host_and_gives_the_end(url, tmp_path, monkeypatch):
    monkeypatch.chdir(demo.sample_clip().parent)
    output = tmp_path / "out.jsonl"
    with Site() as site:
        # The server gives up after three tries.
        site.failures = 3
        clip = f"{site.url}/{demo.sample_clip().name}#t=4.01,99"
        command = [*VLLM, "caption", clip, "-o", output, "--server", url]
        subprocess.run([*command, "--max-tokens=1"], check=True)
    line = json.loads(output.read_text())
    assert (line["end"], line["asked_range"]) == (132 / 25, [4.01, 99])
