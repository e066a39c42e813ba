# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A chat server whose "videos" are text that tells it what to do.

It notes what happens in $FAKE_FOLDER/events. Its argument is a port, or a file of
pickled options. SIGUSR1 kills its engine, and leaves it answering as vLLM then does.
With $FAKE_SECONDS it takes any video, and only waits about that long.
"""

import asyncio
import json
import os
import pickle
import random
import signal
import subprocess
import sys
import time
from collections import Counter
from email.utils import formatdate
from pathlib import Path
from urllib.parse import unquote

import aiohttp
import pybase64 as base64
from aiohttp import web

FOLDER = Path(os.environ["FAKE_FOLDER"])
asked, in_flight, deaths = Counter(), [], []
STARTED = time.time()
DEAD = "The engine is dead."
REMOTE = "mock://"


def note(**event):
    with (FOLDER / "events").open("a") as file:
        file.write(json.dumps({"pid": os.getpid(), **event}, default=str) + "\n")


def error(status, message, **headers):
    body = {"error": {"message": message}}
    return web.json_response(body, status=status, headers=headers)


def kill_engine(*_):
    deaths.append(True)


async def fetch(url):
    if "#bytes=" in url:
        url, _, part = url.partition("#bytes=")
        first, last = map(int, part.split("-"))
        return (await fetch(url))[first : last + 1]
    if url.startswith("data:"):
        return base64.b64decode(url.partition(",")[2], validate=True)
    if url.startswith("file:"):
        return Path(unquote(url[7:])).read_bytes()
    if url.startswith("s3:"):
        from obstore.store import from_url

        bucket, _, key = url[5:].partition("/")
        return bytes(from_url(f"s3://{bucket}").get(unquote(key)).bytes())
    async with aiohttp.request("GET", url) as reply:
        return await reply.read()


async def wait_for(name):
    while not ((FOLDER / name).exists() or deaths):
        await asyncio.sleep(0.02)


async def from_afar(host, name):
    """`mock://HOST.test/NAME` is never fetched. The file down-HOST holds a status."""
    note(host=host, name=name)
    if (down := FOLDER / f"down-{host}").exists():
        await asyncio.sleep(0.02)
        status = int(down.read_text())
        headers = {"Retry-After": "0"} if status == 422 else {}
        return error(status, "The host is down.", **headers)
    if name.startswith("gone"):
        return error(422, "There is no such file.")
    return completion(name, "stop")


async def chat(request):
    if request.content_length is None:
        return error(411, "State the length.")
    body = await request.json()
    if deaths:
        return error(500, DEAD)
    if body.get("top_p", 1) > 1:
        note(refused=True)
        return error(400, "top_p must be in (0, 1].")
    *system, user = body.pop("messages")
    *videos, text = user["content"]
    if not videos:
        return completion("Hello.", "stop")
    if len(videos) > 1:
        return await several(videos, text["text"])
    (video,) = videos
    (part,) = video.keys() - {"type"}
    url, _, times = video[part]["url"].replace("&t=", "#t=").partition("#t=")
    if times and not (FOLDER / "old").exists():
        request["times"] = [float(time) for time in times.split(",")]
    url, _, track = url.partition("#track=")
    request["track"] = None if (FOLDER / "old").exists() else track
    if url.startswith(REMOTE):
        return await from_afar(*url.removeprefix(REMOTE).split(".test/"))
    data = await fetch(url)
    clip = "recording" if b"\0" in data else data.decode().strip()
    asked[clip] += 1
    in_flight.append(len(data))
    note(
        clip=clip,
        scheme=url[:4],
        size=len(data),
        in_flight=in_flight,
        body=body,
        time=time.time(),
    )
    note(
        system=system,
        port=request.transport.get_extra_info("peername"),
        rank=request.headers.get("X-data-parallel-rank"),
        about=clip,
        part=part,
        times=times,
        track=track,
    )
    try:
        return await answer(request, body, clip, text["text"])
    finally:
        in_flight.remove(len(data))


async def several(parts, prompt):
    """The caption has the names, and for each camera its text, track and range."""
    words, infos = [prompt], []
    for part in parts:
        if "text" in part:
            words.append(part["text"].strip())
            continue
        url = part[part["type"]]["url"]
        url, _, times = url.replace("&t=", "#t=").partition("#t=")
        url, _, track = url.partition("#track=")
        data = await fetch(url)
        words += ["recording" if b"\0" in data else data.decode(), track, times]
        stretch = [float(time) for time in times.split(",") if time]
        infos += json.loads(completion("", "", stretch, track).text)["video_info"]
    note(cameras=len(infos))
    reply = json.loads(completion(" ".join(filter(None, words)), "stop").text)
    return web.json_response(reply | {"video_info": infos})


async def answer(request, body, clip, prompt):
    kind, is_mended = clip.split()[0], (FOLDER / "mended").exists()
    content, reason = f"{prompt} {clip}", "stop"
    if body.get("stream"):
        response = web.StreamResponse()
        await response.prepare(request)
        await response.write(b"data: first\n")
        await wait_for("go")
        if deaths:
            request.transport.close()
        return response
    if kind == "held":
        await wait_for("go")
    elif kind in ("hangs", "spins") and not (FOLDER / "hung").exists():
        (FOLDER / "hung").write_text(f"{kind} {os.getpid()}")
        await wait_for("never")
    elif kind == "slow":
        await asyncio.sleep(0.1)
    elif kind == "crash":
        await asyncio.sleep(0.1)
        os._exit(1)
    elif kind == "fatal":
        await wait_for("strike")
        await asyncio.sleep(0.3)
        kill_engine()
    elif (FOLDER / f"full-{os.getpid()}").exists():
        return error(503, "The queue is full.")
    elif kind == "bad" and not is_mended:
        return error(400, f"It needs {clip.split()[1]} bytes.")
    elif kind == "stored":
        if (FOLDER / clip).exists():
            await wait_for("go")
        (FOLDER / clip).touch()
        return error(502, "The storage is down.")
    elif kind == "broken" or (kind == "flaky" and asked[clip] == 1):
        return error(500, "Something broke.")
    elif kind == "busy" and asked[clip] <= 5:
        return error(503, "The pool is busy.", **{"Retry-After": "0"})
    elif kind == "late" and asked[clip] == 1:
        return error(408, "It took too long.")
    elif kind == "dated" and asked[clip] == 1:
        later = formatdate(time.time() + 2, usegmt=True)
        return error(429, "Come back later.", **{"Retry-After": later})
    elif kind == "mute" and not is_mended:
        content = " "
    elif kind == "wordy" and body["max_tokens"] < 500:
        content, reason = "It is", "length"
    elif kind == "aborted" and asked[clip] == 1:
        content, reason = "Half a", "abort"
    if deaths:
        return error(500, DEAD)
    if "response_format" in body:
        content = json.dumps({"clip": clip})
        if len(content) > body["max_tokens"]:
            content, reason = content[: body["max_tokens"]], "length"
    return completion(content, reason, request.get("times"), request["track"])


async def transcribe(request):
    note(speech=len((await request.post())["file"].file.read()))
    return error(500, DEAD) if deaths else web.json_response({"text": " Some words."})


async def gated(request):
    """A clip's second line has its measures. One that is "held" is slow to decode."""
    if (FOLDER / "old").exists():
        return error(403, "Forbidden")
    await (socket := web.WebSocketResponse()).prepare(request)
    await socket.receive_json()
    await socket.send_json({"type": "send"})
    body = b""
    while not body.endswith(b"}"):
        body += await socket.receive_bytes()
    url = json.loads(body)["messages"][-1]["content"][0]["video_url"]["url"]
    clip, measures = (await fetch(url)).decode().split("\n")
    note(gated=clip)
    if clip == "held":
        await wait_for("go")
    info = {"video_info": [{"duration": 2, "measures": json.loads(measures)}]}
    await socket.send_json({"type": "videos", **info})
    if (await socket.receive()).data == "go":
        if clip == "crash" and not (FOLDER / "crashed").exists():
            (FOLDER / "crashed").touch()
            os._exit(1)
        note(passed=clip)
        body = json.dumps(json.loads(completion(clip, "stop").text) | info)
        await socket.send_json(dict(type="reply", status=200, headers={}, body=body))
    return socket


async def only_wait(request):
    tail = b""
    async for chunk in request.content.iter_any():
        tail = tail[-4096:] + chunk[-4096:]
    times = tail.partition(b"#t=")[2].partition(b'"')[0]
    stretch = [float(time) for time in times.split(b",") if time]
    seconds = request.headers.get("X-Seconds", os.environ["FAKE_SECONDS"])
    await asyncio.sleep(float(seconds) * random.uniform(0.5, 1.5))
    return completion("A caption of five words. " * 25, "length", stretch)


def completion(content, reason, stretch=None, track=None):
    """A whole clip lasts 2 s, and one that has a range an hour and a half."""
    times, seconds = [0, 1.5], 2
    if stretch:
        times, seconds = stretch[:1], min([*stretch[1:], 5400]) - stretch[0]
    video = {"decoder": "fake", "duration": seconds, "timestamps": times}
    if track:
        video |= {"track": 1, "other_tracks": [{"number": 0}]}
        video["warnings"] = [{"kind": "cut_short", "message": "It is cut short."}]
    return web.json_response(
        {
            "choices": [{"message": {"content": content}, "finish_reason": reason}],
            "usage": {"prompt_tokens": 7, "completion_tokens": 3},
            "video_info": [video],
        }
    )


def main(argument):
    options = {"model": "fake/model"}
    if argument.isdecimal():
        where = {"host": "127.0.0.1", "port": int(argument)}
    else:
        options = pickle.loads(Path(argument).read_bytes())
        where = {"path": options["uds"]}
    if options["model"] == "missing":
        sys.exit("OSError: there is no such model")

    async def models(request):
        key = os.getenv("FAKE_KEY")
        if key and request.headers.get("Authorization") != f"Bearer {key}":
            return error(401, "Unauthorized")
        return web.json_response({"data": [{"id": "alias", "root": options["model"]}]})

    async def health(request):
        return web.Response(status=503 if deaths else 200)

    def has_trouble(kind):
        file = FOLDER / "hung"
        return file.exists() and file.read_text() == f"{kind} {os.getpid()}"

    async def health_generate(request):
        if has_trouble("hangs"):
            await asyncio.sleep(float(request.query["timeout_s"]))
            return web.json_response({"reason": "probe_timeout"}, status=503)
        if (FOLDER / "asleep").exists():
            return web.json_response({"reason": "sleeping"}, status=503)
        return web.Response()

    async def metrics(request):
        """A hung engine reports nothing, so its gauges stay as they were."""
        is_held = has_trouble("spins") or (FOLDER / "asleep").exists()
        tokens = time.time() - STARTED if in_flight and not is_held else 0
        return web.Response(
            text="# TYPE vllm:request_success_total counter\n"
            f'vllm:request_success_total{{model_name="a \\"b"}} {asked.total()}\n'
            "# TYPE vllm:generation_tokens_total counter\n"
            f"vllm:generation_tokens_total {tokens}\n"
            "# TYPE vllm:num_requests_running gauge\n"
            f"vllm:num_requests_running {len(in_flight) - has_trouble('hangs')}\n"
        )

    app = web.Application(client_max_size=1 << 30)
    app.router.add_get("/health_generate", health_generate)
    app.router.add_get("/metrics", metrics)
    handler = only_wait if os.getenv("FAKE_SECONDS") else chat
    if "whisper" in options["model"]:
        app.router.add_post("/v1/audio/transcriptions", transcribe)
    else:
        app.router.add_post("/v1/chat/completions", handler)
        app.router.add_get("/v1/chat/completions/gated", gated)
    app.router.add_get("/v1/models", models)
    app.router.add_get("/health", health)
    # Like an engine core, it neither notices its parent's death nor heeds SIGTERM.
    core = subprocess.Popen(["/bin/sh", "-c", "trap '' TERM; exec sleep 600"])
    signal.signal(signal.SIGUSR1, kill_engine)
    while (FOLDER / "loading").exists():
        time.sleep(0.05)
    env = {name: value for name, value in os.environ.items() if "CUDA_" in name}
    limits = {name: value for name, value in os.environ.items() if "_MAX_" in name}
    note(
        options=options,
        core=core.pid,
        env=env,
        limits=limits,
        rust=os.getenv("VLLM_USE_RUST_FRONTEND"),
        cores=sorted(os.sched_getaffinity(0)),
    )
    web.run_app(app, print=None, shutdown_timeout=0.01, backlog=1024, **where)


if __name__ == "__main__":
    main(sys.argv[1])
