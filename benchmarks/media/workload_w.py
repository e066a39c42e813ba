#!/usr/bin/env python3
# SPDX-License-Identifier: Apache-2.0
"""Run workload W against the base release and against this one, on one GPU.

The servers start together and take the load in turn. docs/benchmarking/video.md
describes the workload.
"""

import argparse
import asyncio
import json
import os
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import aiohttp
import psutil
from requests import Session

from vllm.benchmarks.media_clips import generate_clip
from vllm.platforms import current_platform

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parents[1] / "tools"))

from servers import VLLM, Server, mps, set_affinity  # noqa: E402

API_PROCESSES = 4
SERVERS = ["stock", "ours", "resident"]
VIDEO = {"backend": "pynvvideocodec", "min_frames": 16, "max_frames": 16}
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
    "media-io-kwargs": json.dumps({"video": {**VIDEO, "hw_decoders": 2}}),
    "mm-processor-kwargs": '{"size":{"shortest_edge":65536,"longest_edge":9437184}}',
    "compilation-config": '{"mode":0,"cudagraph_mode":"FULL_DECODE_ONLY"}',
    # The servers share the card, so the KV cache's size is given, not profiled.
    "gpu-memory-utilization": 0.2,
}
FLAGS = "--async-scheduling --no-enable-extensible-kv-cache --trust-request-mm-kwargs"
# What the server named `resident` adds: its clips stay on the GPU.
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


def measure_repeats(server: Server, clip: Path, count: int, video: Row) -> Row:
    """Ask for each of `count` clips twice, on one connection and so of one process."""
    (front, _), spent = server.processes(), [0.0, 0.0]
    url = f"{server.url}/v1/chat/completions"
    with tempfile.TemporaryDirectory(dir=clip.parent) as folder, Session() as session:
        for number in range(-1, count):
            body = request_for(distinct_copy(clip, folder), video, tokens=1)
            for turn in range(2):
                before = cpu_seconds(front)
                if not (reply := session.post(url, json=body)).ok:
                    return {"clip": clip.name, "error": reply.text[:200]}
                # The first clip builds the decoders.
                spent[turn] += (cpu_seconds(front) - before) * (number >= 0)
    first, repeat = (round(seconds * 1e3 / count) for seconds in spent)
    return {"clip": clip.name, "first_cpu_ms": first, "repeat_cpu_ms": repeat}


def measure(
    server: Server, clip: Path, count: int, concurrency: int, cores: int, video: Row
) -> Row:
    """Caption `count` distinct copies of `clip`, with the front end on `cores`."""
    row = measure_clips(server, [clip] * count, concurrency, cores, video)
    return {"clip": clip.name} | row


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


def run(args: argparse.Namespace, scratch: Path, stack: ExitStack) -> None:
    model = scratch / "model"
    subprocess.run(
        [sys.executable, HERE / "make_model.py", args.model, model], check=True
    )
    install_ready_made_plugin(scratch)
    options = OPTIONS | {
        "allowed-local-media-path": args.clip_dir,
        "kv-cache-memory-bytes": args.kv_cache_gib << 30,
    }
    command = [
        *VLLM,
        "serve",
        str(model),
        *FLAGS.split(),
        *(f"--{k}={v}" for k, v in options.items()),
    ]
    stack.enter_context(mps(scratch))
    servers = {
        name: stack.enter_context(
            Server(
                command + (RESIDENT if name == "resident" else []),
                args.output.with_suffix(f".{name}.log"),
                [*first, scratch, HERE],
            )
        )
        for name, first in zip(SERVERS, ([args.stock.resolve()], [], []))
        if name in args.servers
    }
    clip, rows = generate_clip("1080p", args.clip_dir), list[Row]()
    everything = len(os.sched_getaffinity(0))

    def save(name: str, arm: str, row: Row) -> None:
        """Write at once, so that a run that is cut short keeps what it has."""
        rows.append({"server": name, "arm": arm} | row)
        print(json.dumps(rows[-1]), flush=True)
        gpu = current_platform.get_device_name()
        report = {"gpu": gpu, "model": args.model, "results": rows}
        args.output.write_text(json.dumps(report, indent=1) + "\n")

    def record(name: str, arm: str, *arguments: Any) -> None:
        save(name, arm, measure(servers[name], *arguments))

    for server in servers.values():
        server.wait_until_ready(API_PROCESSES)
    for name, server in servers.items():
        measure(server, clip, args.concurrency, args.concurrency, everything, {})
        for cores in args.cores:
            # Stock does not come near the GPU's limit on few cores: fewer clips do.
            count = args.requests // (4 if name == "stock" and cores <= 2 else 1)
            record(name, "W", clip, count, args.concurrency, cores, {})
        if name == "stock":
            ready = {"video_backend": "ready_made"}
            record(
                name,
                "ready-made",
                clip,
                args.requests,
                args.concurrency,
                everything,
                ready,
            )
        if args.repeats and name != "stock":
            for backend in ("pynvvideocodec", "pyav"):
                large = generate_clip("4k", args.clip_dir)
                row = measure_repeats(server, large, args.repeats, {"backend": backend})
                save(name, f"repeat, {backend}", row)
        if args.large_clips:
            large, long = (
                generate_clip(n, args.clip_dir) for n in ("4k", "1080p_100s")
            )
            record(name, "4K", large, 16, 16, everything, {})
            two_fps = {"fps": 2, "min_frames": 4, "max_frames": 768}
            record(name, "2 fps", long, 4, 4, everything, two_fps)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--stock", type=Path, required=True, help="a folder from make_stock.py")
    add("--output", type=Path, required=True, help="JSON; logs are written beside it")
    add("--model", choices=["tiny", "2b", "8b"], default="2b")
    add("--servers", nargs="+", choices=SERVERS, default=SERVERS)
    add("--cores", nargs="+", type=int, default=[16, 2, 1], help="for the front end")
    add("--requests", type=int, default=256)
    add("--concurrency", type=int, default=64)
    add("--kv-cache-gib", type=int, default=33, help="each server's, with reservations")
    add("--clip-dir", type=Path, default=HERE.parents[1] / ".build/clips")
    add("--large-clips", action="store_true", help="also send 4K and 100 s clips")
    add("--repeats", type=int, default=0, help="4K clips to ask for twice")
    args = parser.parse_args()
    args.clip_dir = args.clip_dir.resolve()
    args.clip_dir.mkdir(parents=True, exist_ok=True)
    if not (args.stock / "vllm/__init__.py").exists():
        parser.error(f"{args.stock} holds no vllm. Run make_stock.py.")

    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        run(args, Path(scratch), stack)


if __name__ == "__main__":
    main()
