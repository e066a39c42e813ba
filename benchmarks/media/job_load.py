# SPDX-License-Identifier: Apache-2.0
"""Put one job's load on a server, and see how busy that keeps the GPU."""

import asyncio
import os
import threading
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from statistics import mean, median

import aiohttp
import psutil
from job_inputs import Job
from serving import Row, Server, cpu_seconds, distinct_copy, set_affinity

from vllm.benchmarks.media_fleet import shuffled
from vllm.platforms import current_platform

_PATIENCE = 40


@contextmanager
def watching_gpu() -> Iterator[Row]:
    """Gives a row that then has NVML's means over this block, if there is a GPU."""
    row: Row = {}
    if not current_platform.is_cuda():
        yield row
        return
    from vllm.platforms.cuda import pynvml as nvml

    uuid, has_ended = current_platform.get_device_uuid(0), threading.Event()

    def watch() -> Row:
        card = nvml.nvmlDeviceGetHandleByUUID(uuid)
        gpu, nvdec = list[int](), list[int]()
        while not (gpu and has_ended.wait(0.1)):
            gpu.append(nvml.nvmlDeviceGetUtilizationRates(card).gpu)
            nvdec.append(nvml.nvmlDeviceGetDecoderUtilization(card)[0])
        return {"gpu_busy": round(mean(gpu)), "nvdec_busy": round(mean(nvdec))}

    nvml.nvmlInit()
    with ThreadPoolExecutor(1) as aside:
        figures = aside.submit(watch)
        try:
            yield row
        finally:
            has_ended.set()
    row |= figures.result()
    nvml.nvmlShutdown()


class Copies:
    """Lends copies of some files, each time with bytes that no cache has seen."""

    def __init__(self, files: list[Path], in_flight: int, folder: Path) -> None:
        self.files, self._folder = files, folder
        enough = range(in_flight // len(files) + 3)
        self._idle = {f: [distinct_copy(f, folder) for _ in enough] for f in files}

    @contextmanager
    def of(self, file: Path) -> Iterator[Path]:
        idle = self._idle[file]
        copy = idle.pop(0) if idle else distinct_copy(file, self._folder)
        try:
            yield copy
        finally:
            # Well before its next use, as we wait for a file that has just changed.
            with copy.open("r+b") as opened:
                opened.seek(-len(mark := uuid.uuid4().bytes), os.SEEK_END)
                opened.write(mark)
            idle.append(copy)


async def _ask(
    url: str, job: Job, copies: Copies, seconds: float, is_ready_made: bool
) -> list[Row]:
    """The replies, each with its `seconds`. No request is begun after so long.

    Those that have no answer `_PATIENCE` seconds later fail.
    """
    replies, end = list[Row](), time.perf_counter() + seconds
    waiting = iter(shuffled(copies.files, job.requests))

    async def work(session: aiohttp.ClientSession) -> None:
        while (began := time.perf_counter()) < end and (file := next(waiting, None)):
            try:
                with copies.of(file) as copy:
                    body = job.request(copy, is_ready_made)
                    timeout = aiohttp.ClientTimeout(end + _PATIENCE - began)
                    async with session.post(
                        url, json=body, timeout=timeout
                    ) as response:
                        reply = await response.json()
            except (aiohttp.ClientError, TimeoutError) as error:
                reply = {"error": {"message": repr(error)}}
            replies.append(reply | {"seconds": time.perf_counter() - began})

    # A connection for each request, so that they spread over the API processes.
    connector = aiohttp.TCPConnector(limit=0, force_close=True)
    async with aiohttp.ClientSession(connector=connector) as session:
        await asyncio.gather(*(work(session) for _ in range(job.in_flight)))
    return replies


def _wait_until_idle(front: list[psutil.Process]) -> None:
    """Stock goes on decoding the clips of requests that were given up."""
    for _ in range(1200):
        before = cpu_seconds(front)
        time.sleep(0.25)
        if cpu_seconds(front) - before < 0.2:
            return
    raise SystemExit("error: the server is still busy after five minutes")


def measure(
    server: Server,
    job: Job,
    copies: Copies,
    seconds: float,
    cores: int | None = None,
    is_ready_made: bool = False,
) -> Row:
    """Each request has bytes of its own. Only those that are answered count."""
    (front, others), usable = server.processes(), sorted(os.sched_getaffinity(0))
    _wait_until_idle(front)
    for process in front:
        set_affinity(process, usable[:cores])
    for process in (*others, psutil.Process()):
        set_affinity(process, usable[cores or 0 :] or usable)
    url = f"{server.url}/v1/chat/completions"
    with watching_gpu() as busy:
        began, spent = time.perf_counter(), cpu_seconds(front)
        replies = asyncio.run(_ask(url, job, copies, seconds, is_ready_made))
        wall, spent = time.perf_counter() - began, cpu_seconds(front) - spent
    set_affinity(psutil.Process(), usable)

    row: Row = {"requests": len(replies), **busy}
    if errors := [reply["error"]["message"] for reply in replies if "error" in reply]:
        row |= {"failed": len(errors), "error": errors[0][:200]}
    if answers := [reply for reply in replies if "usage" in reply]:
        row |= {
            "per_s": round(len(answers) / wall, 2),
            "median_s": round(median(reply["seconds"] for reply in answers), 2),
            "front_end_cpu_ms": round(spent * 1e3 / len(answers)),
            "prompt_tokens": round(mean(a["usage"]["prompt_tokens"] for a in answers)),
        }
    return row
