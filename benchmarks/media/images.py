#!/usr/bin/env python3
# SPDX-License-Identifier: Apache-2.0
"""Serve 12-megapixel JPEGs with the base release and with this one, on one GPU.

All servers start together and take the load in turn. docs/benchmarking/images.md
gives the method.
"""

import argparse
import io
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import requests
from PIL import Image
from serving import HERE, cpu_seconds

from vllm.platforms import current_platform

sys.path.insert(0, str(HERE.parents[1] / "tools"))

from servers import VLLM, Server, mps, set_affinity  # noqa: E402

OPTIONS = """
--load-format=dummy --dtype=bfloat16 --trust-remote-code --trust-request-mm-kwargs
--max-model-len=16384 --max-num-seqs=16 --gpu-memory-utilization=0.1
--limit-mm-per-prompt={"video":0} --kv-cache-memory-bytes=12000000000
--compilation-config={"mode":0,"cudagraph_mode":"FULL_DECODE_ONLY"}
""".split()  # noqa: SIM905
# Qwen3-VL's published limits, under which a 12-megapixel photo is not made smaller.
QWEN = '--mm-processor-kwargs={"size":{"shortest_edge":65536,"longest_edge":16777216}}'
ON_GPU = [
    '--media-io-kwargs={"image":{"image_backend":"nvjpeg"}}',
    "--mm-ipc-gpu-memory-gb=auto",
]
Row = dict[str, Any]


def photo() -> bytes:
    """4000x3000 with detail at every scale, and about a photo's size in bytes."""
    random, total = np.random.default_rng(0), np.zeros((3000, 4000, 3), np.float32)
    for height, weight in ((6, 0.5), (60, 0.3), (600, 0.15), (3000, 0.05)):
        noise = random.integers(0, 256, (height, height * 4 // 3, 3), np.uint8)
        total += weight * np.asarray(Image.fromarray(noise).resize((4000, 3000)))
    Image.fromarray(total.astype(np.uint8)).save(
        file := io.BytesIO(), "JPEG", quality=92
    )
    return file.getvalue()


def measure(
    server: Server, folder: Path, backend: str, cores: int, count: int, concurrency: int
) -> Row:
    """The whole server, engine included, is on `cores`."""
    front, others = server.processes()
    usable = sorted(os.sched_getaffinity(0))
    for process in (*front, *others):
        set_affinity(process, usable[:cores])
    set_affinity(psutil.Process(), usable[cores:] or usable)
    data = (folder / "photo.jpg").read_bytes()
    paths = [folder / f"{number}.jpg" for number in range(count)]
    for path in paths:
        path.write_bytes(data + uuid.uuid4().bytes)  # Defeats the caches.

    def ask(path: Path) -> float:
        content = [{"type": "image_url", "image_url": {"url": path.as_uri()}}]
        body: Row = {
            "messages": [{"role": "user", "content": content}],
            **{"max_tokens": 32, "ignore_eos": True},
            "media_io_kwargs": {"image": {"image_backend": backend}},
        }
        start = time.perf_counter()
        reply = requests.post(f"{server.url}/v1/chat/completions", json=body)
        if not reply.ok:
            raise RuntimeError(reply.text[:500])
        return time.perf_counter() - start

    before = cpu_seconds(front)
    with ThreadPoolExecutor(concurrency) as threads:
        seconds = list(threads.map(ask, paths))
    set_affinity(psutil.Process(), usable)
    return {
        "backend": backend,
        "cores": min(cores, len(usable)),
        "latency_ms": round(statistics.mean(seconds) * 1e3),
        "front_end_cpu_ms": round((cpu_seconds(front) - before) * 1e3 / count),
    }


def run(args: argparse.Namespace, folder: Path, stack: ExitStack) -> None:
    on_gpu = current_platform.is_cuda()
    if on_gpu and "CUDA_MPS_PIPE_DIRECTORY" not in os.environ:
        stack.enter_context(mps(folder))
    servers = {}
    for model in args.models:
        make = [sys.executable, str(HERE / "make_model.py"), model, str(folder / model)]
        subprocess.run(make, check=True)
        command = [*VLLM, "serve", str(folder / model), *OPTIONS]
        command.append(f"--allowed-local-media-path={folder}")
        is_qwen = not model.startswith("internvl")
        command += [QWEN] * is_qwen
        ours = (ON_GPU + ["--mm-tensor-ipc=torch_shm"] * is_qwen) * on_gpu
        for name in args.servers:
            log = args.output.with_suffix(f".{model}.{name}.log")
            more, paths = (
                ([], [args.stock.resolve()]) if name == "stock" else (ours, [])
            )
            servers[model, name] = stack.enter_context(
                Server(command + more, log, paths)
            )
    (folder / "photo.jpg").write_bytes(photo())
    for server in servers.values():
        server.wait_until_ready()

    rows, everything = [], len(os.sched_getaffinity(0))
    for (model, name), server in servers.items():
        for backend in ["pil", "nvjpeg"] if name == "ours" and on_gpu else ["pil"]:
            measure(server, folder, backend, everything, *[args.concurrency] * 2)
            for cores in (everything, 4):
                load = (cores, args.requests, args.concurrency)
                row = measure(server, folder, backend, *load)
                rows.append({"model": model, "server": name} | row)
                print(json.dumps(rows[-1]), flush=True)
                # At once, so that a run that is cut short keeps what it has.
                report = {"gpu": current_platform.get_device_name(), "results": rows}
                args.output.write_text(json.dumps(report, indent=1) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--stock", type=Path, required=True, help="a folder from make_stock.py")
    add("--output", type=Path, required=True, help="JSON; logs are written beside it")
    add("--models", nargs="+", default=["internvl-1b", "2b"], help="of make_model.py")
    add("--servers", nargs="+", choices=["stock", "ours"], default=["stock", "ours"])
    add("--requests", type=int, default=12)
    add("--concurrency", type=int, default=4)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        run(args, Path(scratch), stack)


if __name__ == "__main__":
    main()
