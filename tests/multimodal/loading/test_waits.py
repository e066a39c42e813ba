# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Waits for GPU memory and decoders: in order, finite, and only while wanted."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pybase64 as base64
import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient

from vllm import envs
from vllm.entrypoints.serve.exception_handling.register import init_exception_handler
from vllm.multimodal.gpu_ipc_memory import MultiModalGPUMemoryPool
from vllm.multimodal.loading.waits import MediaBusyError, run_cancellably
from vllm.multimodal.media import MediaConnector
from vllm.multimodal.video import VIDEO_LOADER_REGISTRY

from ..waiting import until
from .samples import watch_metrics

IMAGE = "data:x/y;base64," + base64.b64encode(b"P6 2 2 255 " + bytes(12)).decode()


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
        held.pop().release()
    assert served == [80, 10]
    assert pool.available_bytes == 80


def check_an_overdue_wait_is_a_503(pool, wait, name, monkeypatch):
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


def check_a_wait_ends_with_its_request(pool, wait, monkeypatch):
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


def test_an_overdue_wait_is_a_503_with_retry_after(monkeypatch):
    pool = MultiModalGPUMemoryPool(10)
    pool.acquire(10)
    check_an_overdue_wait_is_a_503(
        pool, lambda: pool.acquire(1), "gpu memory", monkeypatch
    )


def test_a_wait_ends_when_its_request_is_cancelled(monkeypatch):
    pool = MultiModalGPUMemoryPool(10)
    pool.acquire(10)
    check_a_wait_ends_with_its_request(pool, lambda: pool.acquire(1), monkeypatch)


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


def test_leases_show_while_they_last():
    change = watch_metrics()
    with MultiModalGPUMemoryPool(100).acquire(30):
        assert change("gpu_pool_used_bytes", pool="decode") == 30
    assert change("gpu_pool_used_bytes", pool="decode") == 0
