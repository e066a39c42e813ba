#!/usr/bin/env python3
# SPDX-License-Identifier: Apache-2.0
"""Measure audio loading against its targets, beside the base release.

docs/benchmarking/audio.md describes the method. The JSON file is rewritten after
each measurement, so a run that is cut short keeps what it had.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import av
import requests
import torchcodec

from vllm.benchmarks import media
from vllm.benchmarks.media_clips import TRACK, generate_clip

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parents[1] / "tools"))

from servers import VLLM, Server  # noqa: E402

BACKENDS = ("auto", "pyav")
SERVE = """
--load-format=dummy --served-model-name=a --max-model-len=2048 --max-num-seqs=8
--enforce-eager --trust-request-mm-kwargs --no-enable-extensible-kv-cache
--kv-cache-memory-bytes=500000000 --gpu-memory-utilization=0.1
--limit-mm-per-prompt={"audio":1}
"""
Row = dict[str, Any]


def write_distinct(track: Path, count: int, folder: Path) -> list[Path]:
    """Copies that each start elsewhere: vLLM's caches know audio by its samples."""
    paths = [folder / f"{number}.m4a" for number in range(count)]
    with av.open(track) as source:
        template = source.streams.audio[0]
        packets = [packet for packet in source.demux(template) if packet.size]
        payloads = [bytes(packet) for packet in packets]
        for shift, path in enumerate(paths, 1):
            with av.open(path, "w", "ipod") as output:
                stream = output.add_stream_from_template(template)
                for timed, data in zip(packets, payloads[shift:] + payloads[:shift]):
                    packet: Any = av.Packet(data)
                    packet.pts = packet.dts = timed.pts
                    packet.duration, packet.time_base = timed.duration, timed.time_base
                    packet.stream = stream
                    output.mux(packet)
    return paths


def bench_arguments(track: Path, args: argparse.Namespace) -> list[str]:
    return [
        *(str(track), "--modality=audio", "--backends", *BACKENDS),
        *(f"--concurrency={args.concurrency}", f"--seconds={args.seconds}"),
        "--mm-ipc-gpu-memory-gb=0",
    ]


def by_backend(rows: list[Row]) -> Row:
    if errors := [row["error"] for row in rows if "error" in row]:
        raise RuntimeError(errors[0])
    return {
        row["backend"]: row | {"speedup": row["clips_per_s"] * row["alone_ms"] / 1e3}
        for row in rows
    }


def time_stock_loaders(track: Path, args: argparse.Namespace, scratch: Path) -> Row:
    output = scratch / "loader.json"
    search = filter(None, [str(args.stock.resolve()), os.environ.get("PYTHONPATH")])
    command = [*VLLM, "bench", "media", *bench_arguments(track, args)]
    subprocess.run(
        [*command, f"--output-json={output}"],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(search)},
        check=True,
    )
    return by_backend(json.loads(output.read_text())["results"])


def time_our_loaders(track: Path, args: argparse.Namespace) -> Row:
    """`vllm bench media` in this process, which has paid for the imports."""
    parser = argparse.ArgumentParser()
    media.add_cli_args(parser)
    options = parser.parse_args(bench_arguments(track, args))
    media._prepare_process()
    workloads = [(track.name, [track])]
    return by_backend([media._run_backend(b, workloads, options)[0] for b in BACKENDS])


def time_server(server: Server, backend: str, tracks: list[Path], clients: int) -> Row:
    def first_token_seconds(track: Path) -> float:
        content = [
            {"type": "audio_url", "audio_url": {"url": track.as_uri()}},
            {"type": "text", "text": "What is this?"},
        ]
        body: Row = {
            "model": "a",
            "messages": [{"role": "user", "content": content}],
            "max_tokens": 1,
            "media_io_kwargs": {"audio": {"audio_backend": backend}},
        }
        start = time.perf_counter()
        reply = requests.post(
            f"{server.url}/v1/chat/completions", json=body, timeout=600
        )
        if not reply.ok:
            raise RuntimeError(f"{track.name} by {backend}: {reply.text}")
        return time.perf_counter() - start

    with ThreadPoolExecutor(clients) as threads:
        seconds = list(threads.map(first_token_seconds, tracks))
    return {"mean_ttft_s": statistics.mean(seconds), "ttft_s": seconds}


def against_targets(report: Row) -> list[Row]:
    rows = []
    if loader := report["loader"].get("ours"):
        for backend, least in (("auto", 6), ("pyav", 1)):
            value = loader[backend]["speedup"]
            measure = f"{backend}, threads against one"
            rows.append({"measure": measure, "value": value, "at_least": least})
    server = report["server"]
    for backend, most in (("pyav", 0.1), ("auto", 0.6)):
        if stock := server.get(f"stock {backend}"):
            value = server["ours auto"]["mean_ttft_s"] / stock["mean_ttft_s"]
            measure = f"time to first token, our auto against stock {backend}"
            rows.append({"measure": measure, "value": value, "at_most": most})
    return rows


def run(args: argparse.Namespace, scratch: Path, stack: ExitStack) -> None:
    paths = {"ours": [], "stock": [args.stock.resolve()]}
    report: Row = {
        "cores": len(os.sched_getaffinity(0)),
        "concurrency": args.concurrency,
        "pyav": av.__version__,
        "torchcodec_ffmpeg": torchcodec.ffmpeg_major_version,
        "loader": {},
        "server": {},
    }
    start = time.monotonic()

    def record(part: str, name: str, row: Row) -> None:
        report[part][name] = row
        report["targets"] = against_targets(report)
        args.output.write_text(json.dumps(report, indent=1) + "\n")
        print(f"{time.monotonic() - start:.0f} s: {part}, {name}", flush=True)

    servers = {}
    if "server" in args.parts:
        model = str(scratch / "model")
        maker = [sys.executable, str(HERE / "make_audio_model.py"), model]
        subprocess.run(maker, check=True)
        command = [*VLLM, "serve", model, *SERVE.split()]
        command.append(f"--allowed-local-media-path={scratch}")
        for name, first in paths.items():
            log = args.output.with_suffix(f".{name}.log")
            servers[name] = stack.enter_context(Server(command, log, first))

    track = args.track or generate_clip(TRACK, scratch)
    warm = args.concurrency
    count = warm + 2 * args.requests if servers else 0
    with ThreadPoolExecutor(1) as background:
        writing = background.submit(write_distinct, track, count, scratch)
        # No target rests on this, so it need not wait for the machine to be idle.
        if "stock-loader" in args.parts:
            record("loader", "stock", time_stock_loaders(track, args, scratch))
        tracks = writing.result()
    for server in servers.values():
        server.wait_until_ready()

    if "loader" in args.parts:
        record("loader", "ours", time_our_loaders(track, args))
    for server in servers.values():
        time_server(server, "auto", tracks[:warm], args.concurrency)
    for number, backend in enumerate(BACKENDS):
        fresh = tracks[warm + number :: 2]
        for name, server in servers.items():
            row = time_server(server, backend, fresh, args.concurrency)
            record("server", f"{name} {backend}", row)
    print(json.dumps(report["targets"], indent=1))


def main() -> None:
    parts = ["loader", "stock-loader", "server"]
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--stock", type=Path, required=True, help="a folder from make_stock.py")
    add("--output", type=Path, required=True, help="JSON; logs are written beside it")
    add("--parts", nargs="+", choices=parts, default=parts)
    add("--track", type=Path, help="an M4A file; default: 5 minutes of AAC")
    add("--requests", type=int, default=32)
    add("--concurrency", type=int, default=8)
    add("--seconds", type=float, default=5, help="each loader's time under load")
    args = parser.parse_args()
    if not (args.stock / "vllm/__init__.py").exists():
        parser.error(f"{args.stock} holds no vllm. Run make_stock.py.")
    if torchcodec.ffmpeg_major_version is None:
        parser.error("torchcodec finds no FFmpeg, so auto would measure PyAV.")

    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        run(args, Path(scratch), stack)


if __name__ == "__main__":
    main()
