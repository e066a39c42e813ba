# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Waits for GPU memory and decoders: in order, finite, and only while wanted."""

import asyncio
import base64
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient

from vllm import envs
from vllm.entrypoints.serve.exception_handling.register import init_exception_handler
from vllm.multimodal.gpu_ipc_memory import MultiModalGPUMemoryPool
from vllm.multimodal.loading.waits import MediaBusyError, run_cancellably
from vllm.multimodal.media import MediaConnector
from vllm.multimodal.video import VIDEO_LOADER_REGISTRY
from vllm.multimodal.video_decoders import fallback
from vllm.multimodal.video_decoders.nvdec import backend as nvdec
from vllm.multimodal.video_decoders.nvdec import pool as nvdec_pool
from vllm.multimodal.video_decoders.nvdec.pool import DecoderPool

from ..video_decoders.clips import encode, load

IMAGE = "data:x/y;base64," + base64.b64encode(b"P6 2 2 255 " + bytes(12)).decode()


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def test_a_large_lease_is_not_overtaken_by_small_ones():
    pool, served = MultiModalGPUMemoryPool(100), []
    held = [pool.acquire(10) for _ in range(3)]

    def lease(size):
        with pool.acquire(size):
            served.append(size)

    with ThreadPoolExecutor(2) as threads:
        threads.submit(lease, 80)
        until(lambda: len(pool._queue) == 1)
        threads.submit(lease, 10)
        until(lambda: len(pool._queue) == 2)
        assert pool.try_acquire(10) is None
        held.pop().release()
    assert served == [80, 10]
    assert pool.available_bytes == 80


@pytest.fixture(params=["gpu memory", "gpu decoder"])
def exhausted(request):
    """A pool with nothing free, how to wait on it, and what it is called."""
    if request.param == "gpu memory":
        pool = MultiModalGPUMemoryPool(10)
        pool.acquire(10)
        return pool, lambda: pool.acquire(1), request.param
    pool = DecoderPool(1, slot_bytes=1)
    pool.borrow("a")
    return pool, lambda: pool.borrow("a"), request.param


def test_an_overdue_wait_is_a_503_with_retry_after(exhausted, monkeypatch):
    pool, wait, name = exhausted
    monkeypatch.setenv("VLLM_MEDIA_WAIT_TIMEOUT", "0.05")
    app = FastAPI()
    app.state.args = SimpleNamespace(log_error_stack=False)
    init_exception_handler(app)

    @app.get("/")
    async def load():
        with ThreadPoolExecutor(1) as threads:
            await run_cancellably(threads, wait)

    reply = TestClient(app).get("/")
    assert (reply.status_code, reply.headers["Retry-After"]) == (503, "5")
    assert f"No {name} came free" in reply.json()["error"]["message"]
    assert len(pool._queue) == 0


def test_a_wait_ends_when_its_request_is_cancelled(exhausted, monkeypatch):
    pool, wait, _ = exhausted
    monkeypatch.setenv("VLLM_MEDIA_WAIT_TIMEOUT", "600")

    async def cancel(threads):
        task = asyncio.create_task(run_cancellably(threads, wait))
        await asyncio.to_thread(until, lambda: len(pool._queue) == 1)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    with ThreadPoolExecutor(1) as threads:
        asyncio.run(cancel(threads))
        until(lambda: len(pool._queue) == 0)


def test_those_behind_a_wait_that_gave_up_are_served(monkeypatch):
    pool = MultiModalGPUMemoryPool(10)
    pool.acquire(5)
    monkeypatch.setenv("VLLM_MEDIA_WAIT_TIMEOUT", "1")
    with ThreadPoolExecutor(1) as threads:
        large = threads.submit(pool.acquire, 10)
        until(lambda: len(pool._queue) == 1 or large.done())
        time.sleep(0.1)
        monkeypatch.setenv("VLLM_MEDIA_WAIT_TIMEOUT", "60")
        assert pool.acquire(5).nbytes == 5
        assert isinstance(large.exception(), MediaBusyError)


@pytest.mark.parametrize(("decoders", "at_once"), [(1, 1), (2, 1), (7, 3)])
def test_clips_are_prepared_in_order_as_decoders_come_free(
    monkeypatch, decoders, at_once
):
    monkeypatch.setattr(nvdec_pool, "_MAX_SECONDS_IN_LINE", 60)
    pool, prepared = DecoderPool(decoders, slot_bytes=1), []
    held = [pool.borrow("a") for _ in range(decoders)]

    def decode(number):
        with pool.in_line():
            prepared.append(number)
            held.append(pool.borrow("a"))

    with ThreadPoolExecutor(6) as threads:
        for number in range(6):
            threads.submit(decode, number)
            queue = pool._queue if number < at_once else pool._line
            length = number + 1 - (0 if number < at_once else at_once)
            until(lambda queue=queue, length=length: len(queue) == length)
        counts = []
        for left in reversed(range(6)):
            counts.append(len(prepared))
            pool.give_back(held.pop())
            until(
                lambda n=left: (
                    len(held) == decoders and len(pool._queue) >= min(n, at_once)
                )
            )
    assert counts == [min(6, at_once + started) for started in range(6)]
    assert prepared == list(range(6))


def test_a_turn_ends_with_a_slot_and_not_with_the_clip(monkeypatch):
    monkeypatch.setattr(nvdec_pool, "_MAX_SECONDS_IN_LINE", 600)
    pool = DecoderPool(2, slot_bytes=1)

    def borrow():
        with pool.in_line():
            return pool.borrow("a")

    with ThreadPoolExecutor(1) as threads, pool.in_line():
        second = threads.submit(borrow)
        until(lambda: len(pool._line) == 1)
        first = pool.borrow("a")
        assert second.result(60) is not first


@pytest.fixture
def pool(monkeypatch):
    """NVDEC's pool, which a clip in a codec that NVDEC is not given never uses."""
    monkeypatch.setattr(nvdec, "load_nvdec", lambda: None)
    monkeypatch.setattr(nvdec, "_pool", DecoderPool(1, slot_bytes=1))
    return nvdec._pool


@pytest.mark.parametrize("timeout", ["0", "0.01", "600"])
def test_a_clip_for_the_cpu_passes_a_line_that_is_stuck(pool, monkeypatch, timeout):
    monkeypatch.setenv("VLLM_MEDIA_WAIT_TIMEOUT", timeout)
    with ThreadPoolExecutor(1) as threads, pool.in_line():
        video = threads.submit(
            load, encode("vp8", "webm"), [3], backend="pynvvideocodec"
        )
        assert "codec vp8" in video.result(60)[1]["video_backend"]


def test_a_turn_covers_indexing_but_no_cpu_decoding_and_no_error(pool, monkeypatch):
    turns = {}

    def watch(name):
        function = getattr(fallback, name)

        def watched(*args):
            turns[name] = len(pool._next_up)
            return function(*args)

        monkeypatch.setattr(fallback, name, watched)

    watch("try_index")
    watch("decode_on_cpu")
    load(encode("vp8", "webm"), [3], backend="pynvvideocodec")
    assert turns == {"try_index": 1, "decode_on_cpu": 0}
    with pytest.raises(ValueError, match="Invalid or unsupported video"):
        load(b"not a video", [3], backend="pynvvideocodec")
    assert not pool._next_up


def test_waiting_videos_do_not_hold_up_an_image(monkeypatch):
    waiting, go = [], threading.Event()

    class Stuck:
        def load_bytes(self, data, **kwargs):
            waiting.append(data)
            go.wait(60)
            return None, {}

    monkeypatch.setitem(VIDEO_LOADER_REGISTRY.name2class, "stuck", Stuck)
    connector = MediaConnector({"video": {"video_backend": "stuck"}})
    count = envs.VLLM_MEDIA_LOADING_THREAD_COUNT

    async def load():
        videos = [connector.fetch_video_async(IMAGE) for _ in range(count + 1)]
        videos = asyncio.gather(*videos)
        await asyncio.to_thread(until, lambda: len(waiting) == count)
        image = await connector.fetch_image_async(IMAGE)
        assert len(waiting) == count
        go.set()
        await videos
        return image

    assert asyncio.run(load()).size == (2, 2)
