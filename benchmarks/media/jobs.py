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

from caption_setup import model_folder
from job_inputs import JOBS, make_files
from job_load import Copies, measure
from jobs_report import present
from serving import (
    API_PROCESSES,
    HERE,
    VLLM,
    Row,
    Server,
    install_ready_made_plugin,
    mps,
)

from vllm.platforms import current_platform

_FOR_ALL = """--load-format=dummy --max-model-len=32768 --trust-request-mm-kwargs
--gpu-memory-utilization=0.2""".split()  # noqa: SIM905
_TUNED = f"""--api-server-count={API_PROCESSES} --renderer-num-workers=4
--max-num-seqs=128 --max-num-batched-tokens=32768 --async-scheduling
--no-enable-extensible-kv-cache""".split()
_OURS = [
    *_TUNED,
    "--media-io-kwargs.image.image_backend=nvjpeg",
    "--mm-ipc-gpu-memory-gb=auto",
    "--mm-tensor-ipc=torch_shm",
]
_LIBRARY = "--media-io-kwargs.video.backend=pynvvideocodec"
SETUPS = {
    "ours": [],
    "stock": [],
    "ours-tuned": [*_OURS, "--media-io-kwargs.video.backend=auto"],
    "stock-tuned": [*_TUNED, _LIBRARY, "--mm-ipc-gpu-memory-gb=4"],
    "ours-library": [*_OURS, _LIBRARY],
}
_READY_MADE = {"ours": "ready-made-plain", "ours-tuned": "ready-made"}
_FEW_CORES_SECONDS = 6
Files = dict[str, Copies]


def start(setup: str, args: argparse.Namespace, scratch: Path) -> Server:
    command = [*VLLM, "serve", str(model_folder(args)), *_FOR_ALL, *SETUPS[setup]]
    if args.kv_cache_gib:
        command += [f"--kv-cache-memory-bytes={args.kv_cache_gib << 30}"]
    command += ["--allowed-local-media-path=/", *args.engine]
    paths = [args.stock.resolve()] if setup.startswith("stock") else []
    log = args.output.with_suffix(f".{setup}.log")
    return Server(command, log, [*paths, scratch, HERE])


def ready_servers(
    args: argparse.Namespace, scratch: Path
) -> Generator[tuple[str, Server], None, None]:
    """Each server by its setup, once none is starting. Only tuned ones have MPS."""
    for is_tuned in (False, True):
        setups = [name for name in args.setups if bool(SETUPS[name]) == is_tuned]
        size = 1 if args.one_at_a_time else 2
        groups = [setups[at : at + size] for at in range(0, len(setups), size)]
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
    names = [
        n for n in args.jobs if setup != "ours-library" or JOBS[n].files == "clips"
    ]

    def load(name: str, cores: int | None = None, is_ready_made: bool = False) -> Row:
        job = replace(JOBS[name], requests=args.requests or JOBS[name].requests)
        seconds = min(args.seconds, _FEW_CORES_SECONDS if cores else job.seconds)
        figures = measure(server, job, files[job.files], seconds, cores, is_ready_made)
        row = {"job": name, "setup": _READY_MADE[setup] if is_ready_made else setup}
        return row | {"in_flight": job.in_flight, "cores": cores} | figures

    # Clips and photos are each seen once before they are timed.
    for job in {JOBS[name].files: JOBS[name] for name in names}.values():
        if job.files != "recordings":
            count = args.requests or len(files[job.files].files)
            measure(
                server, replace(job, requests=count), files[job.files], args.seconds
            )
    for name in names:
        yield load(name)
        if setup in _READY_MADE and name in ("captions", "recordings"):
            yield load(name, is_ready_made=True)
    # Last, as a server that falls behind on few cores stays busy for long.
    for name in ("photos", "captions") if setup != "ours-library" else ():
        yield from (load(name, cores) for cores in args.cores if name in names)


def nvdec_limits(args: argparse.Namespace, files: Files) -> Iterator[Row]:
    from nvdec_limit import limit

    rates: dict[tuple[str, int], float] = {}
    for name in filter(lambda name: JOBS[name].frames, args.jobs):
        job = JOBS[name]
        if (packets := (job.files, job.frames)) not in rates:
            rates[packets] = limit(
                files[job.files].files, job.frames, job.requests // 4
            )
        rate = rates[packets]
        row = {"job": name, "setup": "nvdec", "in_flight": job.in_flight}
        yield row | {"per_s": round(rate, 1), "median_s": round(1 / rate, 2)}


def run(args: argparse.Namespace, scratch: Path) -> Generator[Row, None, None]:
    model_folder(args)
    install_ready_made_plugin(scratch)
    files: Files = {}
    for job in (JOBS[name] for name in args.jobs):
        if job.files not in files:
            own = [file.resolve() for file in getattr(args, job.files) or ()]
            originals = own or make_files(job.files, args.clip_dir.resolve())
            files[job.files] = Copies(originals, job.in_flight, scratch)
    with closing(ready_servers(args, scratch)) as servers:
        for setup, server in servers:
            yield from served(setup, server, args, files)
    if current_platform.is_cuda() and "ours-tuned" in args.setups:
        yield from nvdec_limits(args, files)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("--output", type=Path, required=True, help="JSON; the rest goes beside it")
    add("--add", action="store_true", help="keep the results that the output has")
    add("--stock", type=Path, default=HERE.parents[1] / ".build/stock")
    add("--setups", nargs="+", choices=SETUPS, default=list(SETUPS))
    add("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    add("--model", choices=["tiny", "2b", "8b"], default="2b")
    add("--cores", nargs="*", type=int, default=[2], help="for captions and photos too")
    add("--seconds", type=float, default=60, help="the most that a load sends for")
    add("--requests", type=int, help="the most in a load")
    add("--one-at-a-time", action="store_true", help="for a card that holds one server")
    add("--kv-cache-gib", type=int, default=44, help="with reservations; 0 to measure")
    add("--clip-dir", type=Path, default=HERE.parents[1] / ".build/clips")
    for kind, form in ("clips", "MP4"), ("recordings", "MP4"), ("photos", "JPEG"):
        add(f"--{kind}", nargs="+", type=Path, metavar=form, help="files of your own")
    args, engine = parser.parse_known_args()
    args.engine = engine
    needs_stock = any(setup.startswith("stock") for setup in args.setups)
    if needs_stock and not (args.stock / "vllm/__init__.py").exists():
        subprocess.run([sys.executable, HERE / "make_stock.py", args.stock], check=True)

    is_cuda = current_platform.is_cuda()
    device = current_platform.get_device_name() if is_cuda else "No GPU"
    report: Row = {"device": device, "model": args.model, "results": []}
    if args.add:
        report["results"] = json.loads(args.output.read_text())["results"]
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
