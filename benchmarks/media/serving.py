# SPDX-License-Identifier: Apache-2.0
"""What the benchmarks that put a load on a server share."""

import asyncio
import json
import os
import sys
import tempfile
import time
import uuid
from pathlib import Path
from typing import Any

import aiohttp
import psutil

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parents[1] / "tools"))

from servers import VLLM, Server, mps, set_affinity  # noqa: E402, F401

API_PROCESSES = 4
VIDEO = {"backend": "auto", "min_frames": 16, "max_frames": 16}
OPTIONS: dict[str, object] = {
    "load-format": "dummy",
    "dtype": "bfloat16",
    "served-model-name": "w",
    "max-model-len": 32768,
    "max-num-seqs": 128,
    "max-num-batched-tokens": 32768,
    "api-server-count": API_PROCESSES,
    "renderer-num-workers": 4,
    "mm-ipc-gpu-memory-gb": 2,
    "media-io-kwargs": json.dumps({"video": VIDEO}),
    "mm-processor-kwargs": '{"size":{"shortest_edge":65536,"longest_edge":9437184}}',
    # The servers share the card, so the KV cache's size is given, not profiled.
    "gpu-memory-utilization": 0.2,
}
FLAGS = "--async-scheduling --no-enable-extensible-kv-cache --trust-request-mm-kwargs"
# With these, clips stay on the GPU.
RESIDENT = ["--mm-tensor-ipc=torch_shm", "--mm-ipc-gpu-memory-gb=auto"]
Row = dict[str, Any]


def request_for(clip: Path, video: Row, tokens: int = 150) -> Row:
    content = [
        {"type": "video_url", "video_url": {"url": clip.as_uri()}},
        {"type": "text", "text": "Describe this video."},
    ]
    return {
        "messages": [{"role": "user", "content": content}],
        "max_tokens": tokens,
        "ignore_eos": True,
        **({"media_io_kwargs": {"video": video}} if video else {}),
    }


async def caption_all(
    server: Server, clips: list[Path], concurrency: int, video: Row
) -> list[Row]:
    # A connection for each request, so that they spread over the API processes.
    connector = aiohttp.TCPConnector(limit=concurrency, force_close=True)
    timeout = aiohttp.ClientTimeout(total=600)
    async with aiohttp.ClientSession(connector=connector, timeout=timeout) as session:

        async def caption(clip: Path) -> Row:
            url = f"{server.url}/v1/chat/completions"
            async with session.post(url, json=request_for(clip, video)) as reply:
                return await reply.json()

        return await asyncio.gather(*map(caption, clips))


def distinct_copy(clip: Path, folder: Path | str) -> Path:
    """A trailing `free` box defeats the caches and changes no frame."""
    copy = Path(folder, f"{uuid.uuid4()}{clip.suffix}")
    copy.write_bytes(clip.read_bytes() + b"\0\0\0\x18free" + uuid.uuid4().bytes)
    return copy


def cpu_seconds(processes: list[psutil.Process]) -> float:
    return sum(sum(process.cpu_times()[:2]) for process in processes)


def measure_clips(
    server: Server, clips: list[Path], concurrency: int, cores: int, video: Row
) -> Row:
    """Caption a distinct copy of each clip, in order. Only answered ones count."""
    count = len(clips)
    front, others = server.processes()
    usable = sorted(os.sched_getaffinity(0))
    for process in front:
        set_affinity(process, usable[:cores])
    for process in (*others, psutil.Process()):
        set_affinity(process, usable[cores:] or usable)

    with tempfile.TemporaryDirectory(dir=clips[0].parent) as folder:
        copies = [distinct_copy(clip, folder) for clip in clips]
        start, cpu_start = time.perf_counter(), cpu_seconds(front)
        replies = asyncio.run(caption_all(server, copies, concurrency, video))
        wall, cpu = time.perf_counter() - start, cpu_seconds(front) - cpu_start
    set_affinity(psutil.Process(), usable)

    row: Row = {"cores": min(cores, len(usable)), "requests": count}
    if errors := [reply["error"]["message"] for reply in replies if "error" in reply]:
        row |= {"failed": len(errors), "error": errors[0][:200]}
    tokens = [reply["usage"]["prompt_tokens"] for reply in replies if "usage" in reply]
    if not (count := len(tokens)):
        return row
    return row | {
        "clips_per_s": round(count / wall, 2),
        "front_end_cpu_ms": round(cpu * 1e3 / count),
        "prompt_tokens": sorted(set(tokens)),
        "mean_prompt_tokens": round(sum(tokens) / count),
    }


def install_ready_made_plugin(folder: Path) -> None:
    (info := folder / "ready_made-0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: ready_made\nVersion: 0\n")
    entry = "[vllm.general_plugins]\nready_made = ready_made:register\n"
    (info / "entry_points.txt").write_text(entry)
