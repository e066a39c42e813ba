#!/usr/bin/env python3
# SPDX-License-Identifier: Apache-2.0
"""Measure five jobs on stock and on this series, each without options and tuned.

docs/benchmarking/jobs.md gives the method. Unknown options go to every server.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

from job_inputs import JOBS, make_files
from job_load import measure
from jobs_report import present
from workload_w import HERE, VLLM, Row, Server, install_ready_made_plugin, mps

from vllm.platforms import current_platform

API_PROCESSES = 4
_FOR_ALL = """--load-format=dummy --max-model-len=32768 --trust-request-mm-kwargs
--gpu-memory-utilization=0.2""".split()  # noqa: SIM905
_TUNED = f"""--api-server-count={API_PROCESSES} --renderer-num-workers=4
--max-num-seqs=128 --max-num-batched-tokens=32768 --async-scheduling
--no-enable-extensible-kv-cache --media-io-kwargs.video.hw_decoders=2""".split()
SETUPS = {
    "ours": [],
    "stock": [],
    "ours-tuned": [
        *_TUNED,
        "--media-io-kwargs.video.backend=auto",
        "--media-io-kwargs.image.image_backend=nvjpeg",
        "--mm-ipc-gpu-memory-gb=auto",
        "--mm-tensor-ipc=torch_shm",
    ],
    "stock-tuned": [
        *_TUNED,
        "--media-io-kwargs.video.backend=pynvvideocodec",
        "--mm-ipc-gpu-memory-gb=4",
    ],
}
Files = dict[str, list[Path]]


def start(setup: str, args: argparse.Namespace, scratch: Path) -> Server:
    command = [*VLLM, "serve", str(scratch / "model"), *_FOR_ALL, *SETUPS[setup]]
    command += [f"--kv-cache-memory-bytes={args.kv_cache_gib << 30}", *args.engine]
    command += ["--allowed-local-media-path=/"]
    paths = [args.stock.resolve()] if setup.startswith("stock") else []
    log = args.output.with_suffix(f".{setup}.log")
    return Server(command, log, [*paths, scratch, HERE])


def ready_servers(
    args: argparse.Namespace, scratch: Path
) -> Generator[tuple[str, Server], None, None]:
    """Each server by its setup, once none is starting. Only tuned ones have MPS."""
    for is_tuned in (False, True):
        setups = [name for name in args.setups if bool(SETUPS[name]) == is_tuned]
        groups = [[name] for name in setups] if args.one_at_a_time else [setups]
        with ExitStack() as daemon:
            if is_tuned and setups:
                daemon.enter_context(mps(scratch))
            for group in groups:
                with ExitStack() as stack:
                    servers = {
                        name: stack.enter_context(start(name, args, scratch))
                        for name in group
                    }
                    for server in servers.values():
                        server.wait_until_ready(API_PROCESSES if is_tuned else 1)
                    yield from servers.items()


def served(
    setup: str, server: Server, args: argparse.Namespace, files: Files
) -> Iterator[Row]:
    for name in args.jobs:
        job, its_files = JOBS[name], files[JOBS[name].files]
        job = replace(job, requests=args.requests or job.requests)
        row = {"job": name, "setup": setup, "in_flight": job.in_flight}
        warm_up = replace(
            job, requests=min(job.requests, job.in_flight, len(its_files))
        )
        measure(server, warm_up, its_files, args.seconds)
        for cores in [None, *args.cores] if name in ("captions", "photos") else [None]:
            figures = measure(server, job, its_files, args.seconds, cores)
            yield row | {"cores": cores} | figures
        if setup == args.ready_made_on and job.frames and job.in_flight > 1:
            measure(server, warm_up, its_files, args.seconds, is_ready_made=True)
            figures = measure(server, job, its_files, args.seconds, is_ready_made=True)
            yield row | {"setup": "ready-made"} | figures


def nvdec_limits(args: argparse.Namespace, files: Files) -> Iterator[Row]:
    from nvdec_limit import limit

    for name in filter(lambda name: JOBS[name].frames, args.jobs):
        job = JOBS[name]
        rate = limit(files[job.files], job.frames, job.requests // 2)
        row = {"job": name, "setup": "nvdec", "in_flight": job.in_flight}
        yield row | {"per_s": round(rate, 1), "median_s": round(1 / rate, 2)}


def run(args: argparse.Namespace, scratch: Path) -> Generator[Row, None, None]:
    maker = [sys.executable, str(HERE / "make_model.py"), args.model]
    subprocess.run([*maker, str(scratch / "model")], check=True)
    install_ready_made_plugin(scratch)
    files = {
        kind: [file.resolve() for file in getattr(args, kind) or ()]
        or make_files(kind, args.clip_dir.resolve())
        for kind in {JOBS[name].files for name in args.jobs}
    }
    with closing(ready_servers(args, scratch)) as servers:
        for setup, server in servers:
            yield from served(setup, server, args, files)
    if current_platform.is_cuda():
        yield from nvdec_limits(args, files)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("--output", type=Path, required=True, help="JSON; the rest goes beside it")
    add("--stock", type=Path, default=HERE.parents[1] / ".build/stock")
    add("--setups", nargs="+", choices=SETUPS, default=list(SETUPS))
    add("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    add("--model", choices=["tiny", "2b", "8b"], default="2b")
    add("--cores", nargs="*", type=int, default=[2], help="for captions and photos too")
    add("--seconds", type=float, default=20, help="after which a load sends no more")
    add("--requests", type=int, help="the most in a load")
    add("--one-at-a-time", action="store_true", help="for a card that holds one server")
    add("--kv-cache-gib", type=int, default=44, help="each server's, with reservations")
    add("--clip-dir", type=Path, default=HERE.parents[1] / ".build/clips")
    for kind, form in ("clips", "MP4"), ("recordings", "MP4"), ("photos", "JPEG"):
        add(f"--{kind}", nargs="+", type=Path, metavar=form, help="files of your own")
    args, engine = parser.parse_known_args()
    args.engine = engine
    args.ready_made_on = "ours-tuned" if "ours-tuned" in args.setups else args.setups[0]
    needs_stock = any(setup.startswith("stock") for setup in args.setups)
    if needs_stock and not (args.stock / "vllm/__init__.py").exists():
        subprocess.run([sys.executable, HERE / "make_stock.py", args.stock], check=True)

    is_cuda = current_platform.is_cuda()
    device = current_platform.get_device_name() if is_cuda else "No GPU"
    report: Row = {"device": device, "model": args.model, "results": []}
    with (
        tempfile.TemporaryDirectory() as scratch,
        closing(run(args, Path(scratch))) as rows,
    ):
        for row in rows:
            print(json.dumps(row), flush=True)
            report["results"].append(row)
            # At once, so that a run that is cut short keeps what it has.
            args.output.write_text(json.dumps(report, indent=1) + "\n")
    present(args.output)


if __name__ == "__main__":
    main()
