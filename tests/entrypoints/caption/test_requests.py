# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
import asyncio
import json
from pathlib import Path

import pybase64 as base64
import pytest
import regex as re

from vllm.entrypoints.caption.job import CaptionError
from vllm.entrypoints.caption.job.clip import Clip, View
from vllm.entrypoints.caption.job.spec import make_job
from vllm.entrypoints.caption.job.time_ranges import with_range
from vllm.entrypoints.caption.requests.chat import request_body
from vllm.entrypoints.caption.requests.questions import (
    parse_questions,
    read_questions,
    with_prompts,
)
from vllm.entrypoints.caption.requests.replies import read_reply
from vllm.entrypoints.caption.requests.views import for_engine, outcome_of_views

JOB = make_job(prompt="Why?").with_model("m")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: One\na: Two", "a is there twice"),
        ("- One", "it must give names to prompts"),
        ("a b: One", "must be one word"),
        ("a: {prompter: One}", "either a prompt or a template"),
        ("a: {prompt: One, scheme: {}}", "scheme is none of"),
        ("a: {prompt: One, schema: gone.json}", "gone.json: No such file"),
        (
            "a: {prompt: One, schema: {$ref: '#/b'}}",
            "a: its $ref #/b points at nothing",
        ),
        ("a: [", "q.yaml: while parsing"),
    ],
)
def test_bad_questions_are_refused(text, message):
    Path("q.yaml").write_text(text)
    with pytest.raises(ValueError, match=re.escape(message)):
        read_questions("q.yaml")


def test_each_question_gets_its_own_clip_and_prompt():
    asked = parse_questions({"a": "Who?", "b": {"template": "{n} at {start}"}}, Path())
    clip = Clip("x", "/x.mp4", columns={"n": [1]}, start=2.5)
    clips = list(with_prompts([clip, clip], make_job(questions=asked), keep=()))
    found = [(each.id, each.prompt, each.columns) for each in clips[:2]]
    assert found == [("x#q=a", None, None), ("x#q=b", "[1] at 2.5", None)]


def test_an_upload_holds_only_the_member_and_its_range():
    Path("s.tar").write_bytes(b"0123456789")
    clip = Clip("a", "s.tar/a.mp4", stored_in=("s.tar", 2, 4), start=1, end=2.5)

    async def sent():
        return b"".join([part async for part in upload])

    upload = request_body(JOB, clip, "m", False)
    assert len(body := asyncio.run(sent())) == len(upload)
    video, text = json.loads(body)["messages"][0]["content"]
    data = base64.b64encode(b"2345").decode()
    assert video["video_url"]["url"] == f"data:video/mp4;base64,{data}#t=1,2.5"
    assert text["text"] == "Why?"
    Path("s.tar").write_bytes(b"012")
    with pytest.raises(OSError, match="shrank"):
        asyncio.run(sent())


def test_a_reply_that_was_cut_off_is_no_caption():
    def reply(reason):
        choice = {"message": {"content": " Half "}, "finish_reason": reason}
        return json.dumps({"choices": [choice]}).encode()

    assert read_reply(JOB, reply("length"))["caption"] == "Half"
    with pytest.raises(ConnectionError):
        read_reply(JOB, reply("abort"))


@pytest.mark.parametrize(
    ("url", "sent"),
    [
        ("s3://b/a.mp4#t=1,2&track=rear", "s3://b/a.mp4#track=rear&t=1,2"),
        ("file:///a.mp4#track=0&track=A/B", "file:///a.mp4#track=0&track=A/B"),
        (
            "http://h/a.tar#track=1&bytes=5-9&t=1",
            "http://h/a.tar#bytes=5-9&track=1&t=1",
        ),
    ],
)
def test_a_urls_tracks_reach_the_server(url, sent):
    body = json.loads(request_body(JOB, with_range(Clip(url, url)), "m", True))
    assert body["messages"][0]["content"][0]["video_url"]["url"] == sent


def with_views(*paths, offset=0):
    views = (View(f"c{n}", path, offset * n) for n, path in enumerate(paths))
    return Clip("x", paths[0], start=1, end=2, views=tuple(views))


def test_each_uploaded_camera_has_its_own_bytes_and_range():
    Path("a").write_bytes(b"1")
    Path("b").write_bytes(b"2345")

    async def sent():
        return b"".join([part async for part in upload])

    clip = with_views("a", "s3://b/c", "b", offset=10)
    upload = request_body(JOB, clip, "m", False)
    assert len(body := asyncio.run(sent())) == len(upload)
    parts = json.loads(body)["messages"][0]["content"]
    assert [part.get("text") or part["video_url"]["url"] for part in parts] == [
        *("Video 1 (c0):", "data:video/mp4;base64,MQ==#t=1,2"),
        *("\nVideo 2 (c1):", "s3://b/c#t=11,12"),
        *("\nVideo 3 (c2):", "data:video/mp4;base64,MjM0NQ==#t=21,22"),
        "Why?",
    ]


def test_each_camera_is_held_to_its_own_range():
    def outcome(*videos):
        return outcome_of_views(JOB, clip, json.dumps({"video_info": videos}).encode())

    clip = with_views("s3://b/a#track=0", "s3://b/a#track=1", offset=10)
    others = [{"number": 1}, {"number": 2}]
    first = {"timestamps": [1], "track": 0, "other_tracks": others}
    assert (
        outcome(first, {"timestamps": [11], "track": 1})["other_tracks"] == others[1:]
    )
    with pytest.raises(CaptionError, match="ignored the time range #t=11,12"):
        outcome(first, {"timestamps": [1], "track": 1})
    with pytest.raises(CaptionError, match="ignored #track="):
        outcome(first)


@pytest.mark.parametrize(
    ("given", "count", "pixels"),
    [
        ({"model": "Qwen/Qwen3-VL-2B"}, 4, 12582912),
        ({"model": "Qwen/Qwen3-VL-2B"}, 2, None),
        ({"model": "Qwen/Qwen3-VL-2B", "max_model_len": 99999}, 4, None),
        ({"model": "other"}, 4, None),
    ],
)
def test_many_cameras_share_the_default_context(given, count, pixels):
    job, clip = for_engine(JOB, given), with_views(*["s3://b/a"] * count)
    options = json.loads(request_body(job, clip, "m", True)).get("mm_processor_kwargs")
    assert (options and options["size"]["longest_edge"]) == pixels
