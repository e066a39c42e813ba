# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Large request bodies, through the server's middleware."""

import asyncio
import json
import tracemalloc
from types import SimpleNamespace

import httpx
import pytest
from fastapi import FastAPI, Request

from vllm import envs
from vllm.entrypoints.serve.middleware import large_bodies
from vllm.entrypoints.serve.middleware.large_bodies import LargeBodyMiddleware
from vllm.multimodal.loading.byte_budget import ByteBudget, Claim
from vllm.multimodal.loading.front_end import MediaFrontEnd
from vllm.multimodal.loading.uploads import Uploads
from vllm.multimodal.loading.video_info import describe_video
from vllm.multimodal.media import MediaConnector

from ..video_decoders.clips import data_url, encode

CHAT = "/v1/chat/completions"


def padded(size):
    return encode() + size.to_bytes(4) + b"free" + bytes(size - 8)


def body_of(*urls):
    return json.dumps([{"video_url": {"url": url}} for url in urls]).encode()


@pytest.fixture
def budget():
    return ByteBudget(1 << 30)


@pytest.fixture
def post(budget):
    app = FastAPI()
    app.add_middleware(LargeBodyMiddleware)
    front_end = MediaFrontEnd(processor=object(), byte_budget=budget)
    renderer = SimpleNamespace(media_front_end=front_end)
    app.state.online_renderer = SimpleNamespace(renderer=renderer)
    app.state.args = SimpleNamespace(log_error_stack=False)
    app.state.generating = asyncio.Barrier(1)

    @app.post(CHAT)
    @app.post("/v1/responses")
    async def load(request: Request):
        connector, answers = MediaConnector({"video": {"num_frames": 2}}), []
        for part in await request.json():
            url, held = part["video_url"]["url"], budget.used_bytes
            _, metadata = await connector.fetch_video_async(url)
            answers.append([describe_video(metadata).timestamps, len(url), held])
        await app.state.generating.wait()
        return answers

    async def post(body, path=CHAT, is_stated=True, pause=0, sent=None):
        async def chunks():
            for at in range(0, len(body), 1 << 18):
                yield body[at : at + (1 << 18)]
                await asyncio.sleep(pause)
            if sent is not None:
                sent.set()

        headers = {"Content-Type": "application/json"}
        headers |= {"Content-Length": str(len(body))} if is_stated else {}
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app)) as client:
            url = f"http://127.0.0.1{path}"
            return await client.post(url, content=chunks(), headers=headers)

    post.app = app
    return post


@pytest.mark.asyncio
@pytest.mark.parametrize("is_stated", [True, False])
async def test_videos_leave_the_body_and_then_the_budget(post, budget, is_stated):
    url = data_url(clip := padded(2 << 20))
    first, second = (await post(body_of(url, f"{url}#t=1"), CHAT, is_stated)).json()
    assert first[0] == [0, 1.56]
    assert first[1] + len("#t=1") == second[1] < 100
    assert [held // len(clip) for *_, held in (first, second)] == [2, 1]
    assert budget.used_bytes == 0


@pytest.mark.asyncio
async def test_other_routes_see_the_body_as_it_was_sent(post):
    url = data_url(padded(2 << 20))
    ((_, length, held),) = (await post(body_of(url), "/v1/responses")).json()
    assert length == len(url) and held >= 2 * length


@pytest.mark.parametrize(
    "value",
    [
        {"text": body_of("data:video/mp4;base64,AAAA").decode()},
        {"video_url": {"url": "data:video/jpeg;base64,AAAA"}},
        {"video_url": {"url": "data:video/mp4;base64,AA\nAA"}},
        {"video_url": {"url": 'data:video/mp4;base64,AAAA"AAAA'}},
        {"image_url": {"url": "data:video/mp4;base64,AAAA"}},
    ],
)
def test_what_is_no_plain_upload_stays(value):
    body = json.dumps(value).encode()
    assert Uploads(print).take_from(bytearray(body)) == body


@pytest.mark.asyncio
async def test_an_upload_is_not_copied_over_and_over(post):
    await post(body_of(data_url(encode())))
    body = body_of(data_url(clip := padded(40 << 20)))
    tracemalloc.start()
    try:
        assert (await post(body)).status_code == 200
        assert tracemalloc.get_traced_memory()[1] < 2.6 * len(clip)
    finally:
        tracemalloc.stop()


@pytest.mark.asyncio
async def test_a_body_that_finds_no_room_is_told_to_come_back(
    post, budget, monkeypatch
):
    monkeypatch.setenv("VLLM_MEDIA_WAIT_TIMEOUT", "0.1")
    with Claim(budget) as claim:
        await claim.take(1 << 30)
        response = await post(b" " * (20 << 20), sent=(sent := asyncio.Event()))
        assert sent.is_set()  # Most clients read no reply before then.
        assert (response.status_code, response.headers["Retry-After"]) == (503, "5")
        assert (await post(body_of(data_url(padded(2 << 20))))).status_code == 200


@pytest.mark.asyncio
async def test_a_body_that_stalls_loses_its_room(post, budget, monkeypatch):
    timeouts = envs.environment_variables
    monkeypatch.setitem(timeouts, "VLLM_VIDEO_FETCH_TIMEOUT", lambda: 0.01)
    assert (await post(b" " * (2 << 20), pause=30)).status_code == 408
    assert budget.used_bytes == 0


@pytest.mark.asyncio
@pytest.mark.parametrize("total", [1 << 30, 8 << 20], ids=["roomy", "tight"])
@pytest.mark.parametrize("is_stated", [True, False])
async def test_uploads_do_not_wait_for_each_others_answers(
    post, budget, monkeypatch, total, is_stated
):
    """Nor, with a budget that holds only one of them, for each other's bytes."""
    monkeypatch.setattr(large_bodies, "_STEP_BYTES", 1 << 18)
    budget.__init__(total)
    post.app.state.generating = asyncio.Barrier(4)
    body = body_of(data_url(padded(2 << 20)))
    replies = asyncio.gather(*(post(body, CHAT, is_stated) for _ in range(4)))
    assert [r.status_code for r in await asyncio.wait_for(replies, 30)] == [200] * 4
    assert budget.used_bytes == 0


@pytest.mark.asyncio
async def test_a_slow_body_of_unstated_length_holds_up_no_other(post, monkeypatch):
    monkeypatch.setattr(large_bodies, "_STEP_BYTES", 1 << 17)
    slow = asyncio.create_task(post(b" " * (2 << 20), CHAT, False, pause=60))
    await asyncio.sleep(0.05)
    other = post(body_of(data_url(padded(2 << 20))), CHAT, False)
    assert (await asyncio.wait_for(other, 30)).status_code == 200
    slow.cancel()
