# SPDX-License-Identifier: Apache-2.0
"""Measure `vllm caption` on live cameras. It needs `mediamtx` on the PATH.

capacity  How many 1080p cameras one GPU carries. Unknown options go to the engine.
cost      The CPU time that a 4 Mbit/s camera takes, beside a stand-in engine.
soak      Memory, disk and descriptors over a long run, beside a stand-in engine.

docs/benchmarking/cameras.md describes each.
"""

import argparse
import asyncio
import json
import os
import signal
import statistics
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import camera_setup as rig
import caption_setup as setup
import psutil
from camera_capacity import WINDOW, capacity
from serving import HERE

Row = dict[str, Any]
STAND_IN = HERE.parents[1] / "tests/entrypoints/launchers/fake_engine"


def use_stand_in(scratch: Path, seconds: float) -> None:
    """Engines that are started from now on only wait so long for each request."""
    os.environ["PYTHONPATH"] = str(STAND_IN)
    os.environ |= {"FAKE_FOLDER": str(scratch), "FAKE_SECONDS": str(seconds)}


@contextmanager
def captioning(scratch: Path, urls: list[str]) -> Iterator[psutil.Popen]:
    """The command, from the time when each camera has had about two lines."""
    (folder := scratch / "tmp").mkdir()
    output, env = scratch / "out.jsonl", os.environ | {"TMPDIR": str(folder)}
    command = "caption", *urls, f"--window={WINDOW}", "-o", output, "--max-inflight=64"
    with setup.running(*command, env=env) as job:
        setup.wait_until(lambda: setup.count_in(output, "\n") >= 2 * len(urls), job)
        yield job
        job.terminate()
        if job.wait() != 128 + signal.SIGTERM:
            sys.exit(f"error: vllm exited with {job.returncode}")


def readers_of(job: psutil.Process) -> list[psutil.Process]:
    readers = []
    for child in job.children():
        with suppress(psutil.NoSuchProcess):
            readers += [child] * child.cmdline()[-1].endswith("pump.py")
    return readers


def outcomes(scratch: Path) -> Row:
    lines = map(json.loads, (scratch / "out.jsonl").read_bytes().splitlines())
    kinds = (x.get("skipped", "failed" if "error" in x else "captioned") for x in lines)
    return dict(Counter(kinds))


def cost(args: argparse.Namespace, scratch: Path, port: int) -> Row:
    files = rig.recordings(args.clip_dir, 2, 1080, 4_000_000, seconds := 8)
    count, span = args.cameras or 4, args.seconds or 120
    with (
        rig.cameras(port, range(count), files) as urls,
        captioning(scratch, urls) as job,
    ):
        family = [job, *readers_of(job)]
        before = [sum(process.cpu_times()[:2]) for process in family]
        time.sleep(span)
        own, *readers = (
            100 * (sum(process.cpu_times()[:2]) - was) / span / count
            for process, was in zip(family, before)
        )
        private = statistics.mean(p.memory_full_info().uss for p in family[1:])
    return {
        "cameras": count,
        "seconds": span,
        "mbit_per_s": [round(8e-6 * f.stat().st_size / seconds, 2) for f in files],
        "percent_of_a_core_per_camera": round(own + sum(readers), 2),
        "of_that_in_the_command": round(own, 2),
        "reader_private_mib": round(private / 2**20),
        "lines": outcomes(scratch),
    }


def sample(job: psutil.Process, folder: Path) -> Row:
    """Memory and descriptors now, and the most disk space in the next ten seconds."""
    readers = readers_of(job)
    row = {
        "command_mib": round(job.memory_full_info().uss / 2**20, 1),
        "readers": len(readers),
        "readers_mib": sum(p.memory_full_info().uss for p in readers) >> 20,
        "descriptors": job.num_fds() + sum(p.num_fds() for p in readers),
        "threads": job.num_threads(),
        "disk_kib": 0,
    }
    for _ in range(10 * WINDOW):
        with suppress(FileNotFoundError):
            files = folder.glob("vllm-caption-live-*/*")
            size = sum(file.stat().st_size for file in files) >> 10
            row["disk_kib"] = max(row["disk_kib"], size)
        time.sleep(0.1)
    return row


def soak(args: argparse.Namespace, scratch: Path, port: int) -> Row:
    """Four of the cameras are switched off for five seconds of every minute."""
    files = rig.recordings(args.clip_dir, 8, 180, 150_000, 14)
    count, minutes = args.cameras or 32, (args.seconds or 1200) // 60
    rows = []
    with rig.cameras(port, range(4, count), files) as urls, ExitStack() as shaky:
        urls += shaky.enter_context(rig.cameras(port, range(4), files))
        with captioning(scratch, urls) as job:
            began = time.monotonic()
            for minute in range(minutes + 1):
                time.sleep(max(0, began + 60 * minute - time.monotonic()))
                if job.poll() is not None:
                    sys.exit(f"error: vllm exited with {job.returncode}")
                rows.append({"minute": minute} | sample(job, scratch / "tmp"))
                if minute < minutes:
                    shaky.close()
                    time.sleep(5)
                    shaky.enter_context(rig.cameras(port, range(4), files))
    left = [path.name for path in (scratch / "tmp").glob("vllm-caption-live-*")]
    return {"cameras": count, "lines": outcomes(scratch), "left": left, "samples": rows}


def main(scratch: Path) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("what", choices=["capacity", "cost", "soak"])
    add("--output", type=Path, required=True, help="JSON")
    add("--cameras", type=int, help="for cost and soak")
    add("--seconds", type=int, help="of the run, or of each of capacity's trials")
    add("--model", choices=["tiny", "2b", "8b"], default="8b")
    add("--tokens", type=int, nargs="+", default=[1, 100], help="in an answer")
    add("--scenes", choices=["moving", "still"], nargs="+", default=["moving", "still"])
    add("--windows", type=int, default=256, help="from files, for each setting")
    add("--trials", type=int, default=10, help="the most, for each setting")
    add("--stand-in", type=float, metavar="SECONDS", help="try capacity without a GPU")
    add("--clip-dir", type=Path, default=HERE.parents[1] / ".build/clips")
    args, engine = parser.parse_known_args()
    if args.what != "capacity" or args.stand_in:
        use_stand_in(scratch, args.stand_in or 1)
    with rig.media_server(scratch) as port:
        if args.what == "capacity":
            result = asyncio.run(capacity(args, engine, scratch, port))
        else:
            result = {"cost": cost, "soak": soak}[args.what](args, scratch, port)
    setup.report(result, args.output)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
