# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A real chat server tells its measures, and waits for a word before the model."""

import asyncio
import gc
import json
import weakref
from contextlib import asynccontextmanager

import aiohttp
import pytest

from tests.entrypoints.openai.gated_server import KEY, chat_server, running_chat_server  # noqa: F401
from tests.multimodal.prepare.scenes import encoded, panning
from tests.multimodal.video_decoders.clips import data_url
from vllm.multimodal.media import video as video_media

pytestmark = pytest.mark.asyncio
AUTHORIZED = {"Authorization": f"Bearer {KEY}"}
CLIP = encoded(panning())


@pytest.fixture
def server(chat_server):  # noqa: F811
    return chat_server


def request(*clips, **fields):
    videos = [{"type": "video_url", "video_url": {"url": data_url(c)}} for c in clips]
    content = [*videos, {"type": "text", "text": "Describe."}]
    return {"messages": [{"role": "user", "content": content}], **fields}


async def post(server, body):
    url = f"{server.url}/v1/chat/completions"
    async with aiohttp.request("POST", url, json=body, headers=AUTHORIZED) as reply:
        return await reply.json()


@asynccontextmanager
async def connected(server, headers=AUTHORIZED):
    async with (
        aiohttp.ClientSession(headers=headers) as session,
        session.ws_connect(f"{server.url}/v1/chat/completions/gated") as socket,
    ):
        yield socket


async def send(socket, body):
    """Returns the server's first message about it."""
    data = json.dumps(body).encode()
    await socket.send_json({"length": len(data)})
    assert await socket.receive_json() == {"type": "send"}
    for start in range(0, len(data), 1 << 19):
        await socket.send_bytes(data[start : start + (1 << 19)])
    return await socket.receive_json()


async def test_only_a_request_that_asks_is_measured(server, monkeypatch):
    (video,) = (await post(server, request(CLIP, measure_video=True)))["video_info"]
    assert video["measures"]["motion"] > 1
    facts = {"width": 480, "height": 352, "fps": 4, "codec": "h264", "has_audio": False}
    assert video["facts"] == facts

    monkeypatch.setattr(video_media, "with_measures", None)
    (plain,) = (await post(server, request(CLIP, return_video_info=True)))["video_info"]
    assert plain == video | {"measures": None}
    assert (await post(server, request(CLIP)))["video_info"] is None


async def test_the_model_waits_for_the_word_each_time(server):
    large = CLIP + (2 << 20).to_bytes(4) + b"free" + bytes((2 << 20) - 8)
    async with connected(server) as socket:
        for number, clip in enumerate([CLIP, large]):
            told = await send(socket, request(clip, measure_video=True))
            await asyncio.sleep(0.2)
            assert (told["type"], server.asked) == ("videos", number)
            await socket.send_str("go")
            reply = await socket.receive_json()
            completion = json.loads(reply["body"])
            assert (reply["status"], completion["video_info"]) == (
                200,
                told["video_info"],
            )
            assert completion["choices"][0]["message"]["content"] == "A caption."
    assert (server.asked, server.decodes) == (2, 2)


async def test_a_client_that_leaves_costs_no_model_time_and_frees_the_frames(
    server, monkeypatch
):
    """On a GPU they hold a lease, which cannot wait for the garbage collector."""
    frames, measure = [], video_media.with_measures

    def watch(video):
        frames.append(weakref.ref(video[0]))
        return measure(video)

    monkeypatch.setattr(video_media, "with_measures", watch)
    gc.disable()
    try:
        async with connected(server) as socket:
            await send(socket, request(CLIP, measure_video=True))
            assert frames[0]() is not None
        async with asyncio.timeout(20):
            while frames[0]() is not None:
                await asyncio.sleep(0.02)
    finally:
        gc.enable()
    assert server.asked == 0


async def test_a_silent_client_is_not_waited_for(server, monkeypatch):
    monkeypatch.setenv("VLLM_VIDEO_FETCH_TIMEOUT", "1")
    async with connected(server) as socket:
        assert (await send(socket, request(CLIP)))["type"] == "videos"
        assert (await socket.receive_json())["status"] == 408
    assert server.asked == 0


async def test_faults_and_requests_without_a_video_are_answered_at_once(server):
    async with connected(server) as socket:
        reply = await send(socket, request(b"no video"))
        assert reply["status"] == 400
        assert json.loads(reply["body"]) == await post(server, request(b"no video"))
        assert (await send(socket, request()))["status"] == 200


@pytest.mark.parametrize(
    "messages", [["{"], ['{"length": -1}'], [b"{}"], ['{"length": 1}', b"{}"]]
)
async def test_other_messages_end_the_connection(server, messages):
    async with connected(server) as socket:
        for message in messages:
            await (socket.send_str if isinstance(message, str) else socket.send_bytes)(
                message
            )
        assert {message.json()["type"] async for message in socket} <= {"send"}


@pytest.mark.parametrize(
    ("headers", "status"), [({}, 401), (AUTHORIZED | {"Origin": "http://a.test"}, 403)]
)
async def test_strangers_and_web_pages_are_refused(server, headers, status):
    with pytest.raises(aiohttp.WSServerHandshakeError) as refusal:
        async with connected(server, headers):
            pass
    assert refusal.value.status == status
