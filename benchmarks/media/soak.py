#!/usr/bin/env python3
# SPDX-License-Identifier: Apache-2.0
"""Send a server good, damaged, oversized and cancelled requests, mixed.

It fails if a good request fails or gets other frames, on any 500, if a lease does
not come back, or if memory keeps growing. Unknown arguments go to `vllm serve`.
"""

import argparse
import asyncio
import json
import os
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from prometheus_client.parser import text_string_to_metric_families
from soak_traffic import MAX_FILE_MB, SAMPLED, Traffic

from vllm.benchmarks.media_measure import GpuMemory
from vllm.platforms import current_platform
from vllm.utils.import_utils import import_pynvml

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parents[1] / "tools"))

from servers import VLLM, Server, mps  # noqa: E402

# Of the last quarter's peak over the peak until half time.
MAX_GROWTH = 1.05


def metric(url: str, name: str, **labels: str) -> float:
    """The sum of a metric's samples that have these labels."""
    with urllib.request.urlopen(f"{url}/metrics") as reply:
        families = text_string_to_metric_families(reply.read().decode())
    return sum(
        sample.value
        for family in families
        for sample in family.samples
        if sample.name == name and labels.items() <= sample.labels.items()
    )


def serve(
    model: Path, folder: Path, log: Path, processes: int, options: list[str]
) -> Server:
    if not model.exists():
        make = [sys.executable, str(HERE / "make_model.py"), "tiny", str(model)]
        subprocess.run([*make, "weights"], check=True)
    video = {"backend": "auto", "min_frames": SAMPLED, "max_frames": SAMPLED}
    size = {"shortest_edge": 4096, "longest_edge": SAMPLED * 256 * 128}
    on_gpu = current_platform.is_cuda()
    command = [
        *(*VLLM, "serve", str(model), "--enforce-eager", "--max-model-len=2048"),
        f"--dtype={'float16' if on_gpu else 'float32'}",
        f"--api-server-count={processes}",
        f"--allowed-local-media-path={folder}",
        f"--media-io-kwargs={json.dumps({'video': video})}",
        f"--mm-processor-kwargs={json.dumps({'size': size})}",
        "--mm-ipc-gpu-memory-gb=auto",
        # Small, so that they fill early and evict often.
        "--mm-processor-cache-gb=0.01",
        f"--kv-cache-memory-bytes={10 << 30 if on_gpu else 100 << 20}",
        "--gpu-memory-utilization=0.1",
        *options,
    ]
    os.environ["VLLM_MAX_VIDEO_FILESIZE_MB"] = str(MAX_FILE_MB)
    if not on_gpu:
        # Compiling the sampler takes minutes there.
        os.environ["TORCHDYNAMO_DISABLE"] = "1"
    return Server(command, log)


def memory_mib(server: Server) -> dict[str, int]:
    front, others = server.processes()
    used = {
        name: sum(process.memory_info().rss for process in processes) >> 20
        for name, processes in (("front_end_host", front), ("engine_host", others))
    }
    if current_platform.is_cuda():
        for name, processes in (("front_end_gpu", front), ("engine_gpu", others)):
            own, _ = GpuMemory([process.pid for process in processes]).sample()
            used[name] = round(own)
        if not used["front_end_gpu"]:  # NVML names no process here.
            card = import_pynvml().nvmlDeviceGetHandleByIndex(0)
            card_mib = import_pynvml().nvmlDeviceGetMemoryInfo(card).used >> 20
            used = {k: v for k, v in used.items() if "host" in k} | {"card": card_mib}
    return used


async def soak(
    server: Server, traffic: Traffic, seconds: float, rounds: int, concurrency: int
) -> dict[str, Any]:
    traffic.url = server.url
    await traffic.learn()
    end, samples = time.monotonic() + seconds, list[dict[str, int]]()

    def goes_on() -> bool:
        return time.monotonic() < end or traffic.counts.total() < rounds

    async def send() -> None:
        while goes_on():
            await traffic.one()

    async def watch() -> None:
        while goes_on() or len(samples) < 4:
            samples.append(await asyncio.to_thread(memory_mib, server))
            await asyncio.sleep(1)

    await asyncio.gather(watch(), *(send() for _ in range(concurrency)))
    for _ in range(40):
        leased = metric(server.url, "vllm:media_gpu_pool_used_bytes")
        waiters = metric(server.url, "vllm:media_waiters")
        if not leased and not waiters:
            break
        await asyncio.sleep(0.5)
    cuts = [len(samples) * quarter // 4 for quarter in range(5)]
    return {
        "seconds": seconds,
        "requests": dict(traffic.counts),
        "faults": dict(traffic.faults),
        "worst_output_error": traffic.worst,
        "error_of_one_wrong_frame": 2 * traffic.tolerance,
        "leased_bytes_at_end": leased,
        "waiters_at_end": waiters,
        "peak_mib_by_quarter": {
            name: [max(s[name] for s in samples[a:b]) for a, b in zip(cuts, cuts[1:])]
            for name in samples[0]
        },
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("--output", type=Path, required=True, help="JSON; the log is written beside it")
    add("--seconds", type=float, default=300)
    add("--rounds", type=int, default=0, help="go on until there were this many")
    add("--concurrency", type=int, default=64)
    add("--api-processes", type=int, default=2)
    add("--heights", nargs="+", type=int, default=[720, 1080, 2160])
    args, options = parser.parse_known_args()

    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        folder, log = Path(scratch), args.output.with_suffix(".log")
        if current_platform.is_cuda() and "CUDA_MPS_PIPE_DIRECTORY" not in os.environ:
            stack.enter_context(mps(folder))
        server = serve(folder / "model", folder, log, args.api_processes, options)
        stack.enter_context(server)
        traffic = Traffic(folder, args.heights)
        server.wait_until_ready(args.api_processes)
        report = asyncio.run(
            soak(server, traffic, args.seconds, args.rounds, args.concurrency)
        )
    is_gpu = current_platform.is_cuda()
    device = current_platform.get_device_name() if is_gpu else "CPU"
    report = {"device": device, "options": options, **report}
    args.output.write_text(json.dumps(report, indent=1) + "\n")
    print(json.dumps(report))
    grows = any(
        peaks[3] > MAX_GROWTH * max(peaks[:2])
        for peaks in report["peak_mib_by_quarter"].values()
    )
    faults = ("faults", "leased_bytes_at_end", "waiters_at_end")
    sys.exit(grows or any(report[name] for name in faults))


if __name__ == "__main__":
    main()
