#!/usr/bin/env python3
# SPDX-License-Identifier: Apache-2.0
"""Measure what eight replicas share: nginx, the launcher and one `vllm caption`.

The replicas are the tests' mocks, which only wait, so it needs nginx but no GPU.
Beside the load, requests that do not wait go in turn through nginx and straight to a
replica. The difference between their latencies is what the proxy adds.
"""

import argparse
import asyncio
import json
import os
import sys
import tempfile
import time
from contextlib import AsyncExitStack
from itertools import cycle
from pathlib import Path

import aiohttp
import caption_setup as setup
import numpy as np
import psutil
from replica_setup import add_fleet_options, fleet, replicas
from serving import HERE, Row, cpu_seconds

from vllm.benchmarks.media_fleet import shuffled
from vllm.entrypoints.caption.job.clip import Clip
from vllm.entrypoints.caption.job.spec import CaptionJob
from vllm.entrypoints.caption.requests.chat import request_body

MOCKS = HERE.parents[1] / "tests/entrypoints/launchers/fake_engine"
REPLICAS = 8
TARGET_RATE = 200
# With `vllm caption`'s 64 clips for each replica, this allows 213 clips/s.
WAIT_SECONDS = 2.4


async def probe(
    url: str, sockets: list[str], clips: list[Path], by_path: bool, seconds: float
) -> Row:
    """Latencies in ms, through the proxy and direct."""
    job = CaptionJob("m", "Describe this video.", 150)
    times: dict[str, list[float]] = {"proxied": [], "direct": []}
    connectors: list[aiohttp.BaseConnector] = [aiohttp.TCPConnector(force_close=True)]
    connectors += [aiohttp.UnixConnector(path, force_close=True) for path in sockets]
    async with AsyncExitStack() as stack:
        proxy, *direct = [
            await stack.enter_async_context(aiohttp.ClientSession(url, connector=each))
            for each in connectors
        ]
        end = time.monotonic() + seconds
        for clip, replica in zip(cycle(clips), cycle(direct)):
            if time.monotonic() > end:
                break
            for way, session in (("proxied", proxy), ("direct", replica)):
                body = request_body(job, Clip("", str(clip)), "m", by_path)
                start = time.perf_counter()
                async with session.post(
                    "/v1/chat/completions", data=body, headers={"X-Seconds": "0"}
                ) as reply:
                    reply.raise_for_status()
                    await reply.read()
                times[way].append((time.perf_counter() - start) * 1e3)
                await asyncio.sleep(0.015)
    return {"probes": len(times["proxied"])} | {
        f"{way}_p{rank}_ms": round(float(np.percentile(values, rank)), 1)
        for way, values in times.items()
        for rank in (50, 99)
    }


def measure(
    launcher: psutil.Popen,
    url: str,
    by_path: bool,
    args: argparse.Namespace,
    scratch: Path,
) -> Row:
    clips = fleet(args)
    manifest, output = scratch / "clips.jsonl", scratch / f"{by_path}.jsonl"
    order = shuffled(clips, int(REPLICAS * 64 / WAIT_SECONDS * (2 * args.seconds + 60)))
    rows = ({"id": number, "path": str(clip)} for number, clip in enumerate(order))
    manifest.write_text("".join(json.dumps(row) + "\n" for row in rows))
    starts = map(json.loads, (scratch / "events").read_text().splitlines())
    sockets = [start["options"]["uds"] for start in starts]
    nginx = [p for p in launcher.children(recursive=True) if p.name() == "nginx"]

    command = ["caption", manifest, "-o", output, f"--server={url}"]
    with setup.running(*command, *["--send-paths"] * by_path) as client:
        parts: dict[str, list[psutil.Process]] = {"nginx": nginx}
        parts |= {"caption": [client], "launcher": [launcher]}

        def readings() -> dict[str, float]:
            now = {"seconds": time.monotonic(), "clips": setup.count_in(output, "\n")}
            return now | {name: cpu_seconds(part) for name, part in parts.items()}

        # By then the first burst is over.
        setup.wait_until(lambda: setup.count_in(output, "\n") > REPLICAS * 64, client)
        before = readings()
        time.sleep(args.seconds)
        spent = {name: value - before[name] for name, value in readings().items()}
        if client.poll() is not None or setup.count_in(output, '"error": "'):
            sys.exit("error: vllm caption failed clips, or ended too early")
        rate = spent["clips"] / spent["seconds"]
        # If the machine cannot carry the load, a probe would only measure its queue.
        if not (is_loaded := rate >= TARGET_RATE):
            client.terminate()
            client.wait()
            time.sleep(2 * WAIT_SECONDS)
        latency = asyncio.run(probe(url, sockets, clips, by_path, args.seconds))
    cpu = {name: spent[name] * 1e3 / spent["clips"] for name in parts}
    return {
        "sent": "paths" if by_path else "uploads",
        "mean_clip_mb": round(np.mean([c.stat().st_size for c in clips]) / 1e6, 1),
        "clips_per_s": round(rate, 1),
        **{f"{name}_cpu_ms": round(value, 2) for name, value in cpu.items()},
        "cores_at_200_clips_per_s": round(sum(cpu.values()) * TARGET_RATE / 1e3, 2),
        "probed_under_load": is_loaded,
        **latency,
        "load_average": round(os.getloadavg()[0], 1),
    }


def main(scratch: Path) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--output", type=Path, required=True, help="JSON; a log is written beside it")
    add("--seconds", type=float, default=30, help="for the CPU time, then for latency")
    add("--sent", nargs="+", choices=["paths", "uploads"], default=["paths", "uploads"])
    add_fleet_options(parser)
    args = parser.parse_args()
    env = {
        "PYTHONPATH": str(MOCKS),
        "FAKE_FOLDER": str(scratch),
        "FAKE_SECONDS": str(WAIT_SECONDS),
        "VLLM_TARGET_DEVICE": "cpu",
    }
    log, rows = args.output.with_suffix(".log"), list[Row]()
    with replicas("m", f"--replicas={REPLICAS}", log=log, env=env) as running:
        for sent in args.sent:
            rows.append(measure(*running, sent == "paths", args, scratch))
            cores = len(os.sched_getaffinity(0))
            setup.report({"cores": cores, "results": rows}, args.output)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
