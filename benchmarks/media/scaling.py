#!/usr/bin/env python3
# SPDX-License-Identifier: Apache-2.0
"""Measure `vllm replicas` on 1, 2, 4 and 8 GPUs, or on as many as are visible.

The clips, the frames, the output length and the clips in flight for each replica stay
the same. Unknown options go to the replicas. It needs nginx, and the plot matplotlib.
"""

import argparse
import asyncio
import os
import sys
import tempfile
import time
from pathlib import Path

import aiohttp
import caption_setup as setup
import numpy as np
import psutil
from replica_setup import add_fleet_options, fleet, replicas
from scaling_report import write_report
from serving import VIDEO, Row, cpu_seconds, distinct_copy, request_for

from vllm.benchmarks.media_fleet import shuffled
from vllm.entrypoints.cli.serve_options import positive_int
from vllm.entrypoints.launchers.video_defaults import Machine
from vllm.platforms import current_platform

SHAPES = ("tiny", "2b", "8b")
TOKENS = 150
# What a replica of the 2B shape needs beside its KV cache and its front end.
ENGINE_BYTES = 14 << 30


def sharing(count: int, gpu_bytes: int) -> list[str]:
    """Options that divide one GPU, and its four API processes, among replicas."""
    cache = max(int(0.9 * gpu_bytes) // count - ENGINE_BYTES, 1 << 30)
    processes = max(1, 4 // count)
    return [f"--api-server-count={processes}", f"--kv-cache-memory-bytes={cache}"]


async def latencies(
    url: str, clips: list[Path], width: int, folder: Path
) -> list[float]:
    """The seconds that each clip took, with `width` in flight. No two are alike."""
    seconds, queue = list[float](), iter(clips)
    connector = aiohttp.TCPConnector(limit=0, force_close=True)
    timeout = aiohttp.ClientTimeout(total=1800)
    async with aiohttp.ClientSession(
        url, connector=connector, timeout=timeout
    ) as session:

        async def work() -> None:
            for clip in queue:
                copy = await asyncio.to_thread(distinct_copy, clip, folder)
                body, start = request_for(copy, TOKENS), time.perf_counter()
                async with session.post("/v1/chat/completions", json=body) as reply:
                    text = await reply.text()
                if not reply.ok:
                    raise ConnectionError(f"{clip.name}: HTTP {reply.status}: {text}")
                seconds.append(time.perf_counter() - start)
                copy.unlink()

        await asyncio.gather(*(work() for _ in range(width)))
    return seconds


def measure(
    count: int, machine: Machine, args: argparse.Namespace, scratch: Path
) -> Row:
    gpus = machine.gpus[: 1 if args.share_gpu else count]
    shared = sharing(count, machine.gpu_bytes) if count > len(gpus) else []
    options = [args.folder, f"--replicas={count}", *setup.ENGINE]
    options += [f"--allowed-local-media-path={scratch}", "--disable-uvicorn-access-log"]
    options += [*shared, *args.engine]
    log = args.output.with_suffix(f".{count}.log")
    env = {"CUDA_VISIBLE_DEVICES": ",".join(gpus)}
    width = count * args.concurrency
    clips = shuffled(args.fleet, count * args.rounds * len(args.fleet))
    with replicas(*options, log=log, env=env) as (launcher, url):
        asyncio.run(latencies(url, shuffled(args.fleet, width), width, scratch))
        family = [launcher, *launcher.children(recursive=True)]
        start, cpu_start = time.perf_counter(), cpu_seconds(family)
        seconds = asyncio.run(latencies(url, clips, width, scratch))
        wall = time.perf_counter() - start
        if setup.count_in(log, "Restarting it"):
            raise ConnectionError(f"A replica died, which spoils the run. See {log}")
        cpu = cpu_seconds(family) - cpu_start
        resident = sum(process.memory_info().rss for process in family)
    median, tail = np.percentile(seconds, [50, 99]).tolist()
    return {
        "gpus": len(gpus),
        "replicas": count,
        "clips": len(seconds),
        "clips_per_s": round(len(seconds) / wall, 2),
        "cpu_ms_per_clip": round(cpu * 1e3 / len(seconds), 1),
        "busy_cores": round(cpu / wall, 2),
        "resident_gib": round(resident / 2**30, 1),
        "median_s": round(median, 2),
        "p99_s": round(tail, 2),
        "engine_options": [*shared, *args.engine],
    }


def parse(visible: int) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("--output", type=Path, required=True, help="JSON; the rest goes beside it")
    add("--model", default="2b", help=f"a model, or one of the shapes {SHAPES}")
    add("--replicas", type=positive_int, nargs="+", help="the counts to measure")
    add("--share-gpu", action="store_true", help="1 and 2 replicas on the first GPU")
    add("--rounds", type=positive_int, default=12, help="over the clips, per replica")
    add("--concurrency", type=positive_int, default=64, help="per replica")
    add_fleet_options(parser)
    args, engine = parser.parse_known_args()
    if not visible:
        parser.error("No NVIDIA GPU is visible.")
    usual = {min(count, visible) for count in (1, 2, 4, 8)}
    args.replicas = sorted(set(args.replicas or ([1, 2] if args.share_gpu else usual)))
    if args.replicas[-1] > visible and not args.share_gpu:
        parser.error(f"Only {visible} GPU(s) are visible. Try --share-gpu.")
    args.engine, args.fleet, args.folder = engine, fleet(args), args.model
    return args


def main(scratch: Path) -> None:
    machine = Machine.detect()
    args = parse(len(machine.gpus))
    args.output.parent.mkdir(parents=True, exist_ok=True)
    if args.model in SHAPES:
        args.folder = scratch / "model"
        setup.make_model(args.model, args.folder)
    is_cuda, rows = current_platform.is_cuda(), list[Row]()
    result = {
        "device": current_platform.get_device_name() if is_cuda else "no GPU",
        "cores": len(os.sched_getaffinity(0)),
        "model": args.model,
        "clips": f"{len(args.fleet)} clips" if args.clips else "the fleet",
        "frames": VIDEO["max_frames"],
        "output_tokens": TOKENS,
        "in_flight_per_replica": args.concurrency,
        "results": rows,
    }
    for count in args.replicas:
        try:
            rows.append(measure(count, machine, args, scratch))
        except (OSError, aiohttp.ClientError, psutil.Error) as error:
            sys.exit(f"error: With {count} replica(s): {error}")
        # At once, so that a run that is cut short keeps what it has.
        setup.report(result, args.output)
    write_report(args.output)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
