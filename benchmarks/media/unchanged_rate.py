#!/usr/bin/env python3
# SPDX-License-Identifier: Apache-2.0
"""Serve still and mixed clips on a GPU, with and without `drop_unchanged`.

docs/benchmarking/unchanged_frames.md has the method. Other options go to the server.
"""

import argparse
import json
import tempfile
from dataclasses import replace
from pathlib import Path

import jobs
from caption_setup import report
from job_inputs import JOBS
from job_load import Copies, measure
from serving import API_PROCESSES, HERE, Row, mps

from vllm.benchmarks.media_fleet import generate_fleet
from vllm.platforms import current_platform


def main(scratch: Path) -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("--output", type=Path, required=True, help="JSON; a log is written beside it")
    add("--model", choices=["tiny", "2b", "8b"], default="2b")
    add("--clips", type=int, default=312, help="in each load")
    add("--clip-dir", type=Path, default=HERE.parents[1] / ".build/clips")
    add("--kv-cache-gib", type=int, default=44)
    args, engine = parser.parse_known_args()
    args.engine = engine
    fleets = {
        name: generate_fleet(args.clip_dir.resolve(), is_still=name == "still")
        for name in ("still", "mixed")
    }
    job, rows = replace(JOBS["captions"], requests=args.clips), list[Row]()
    with mps(scratch), jobs.start("ours-tuned", args, scratch) as server:
        server.wait_until_ready(API_PROCESSES)
        for name, fleet in fleets.items():
            copies = Copies(fleet, job.in_flight, scratch)
            measure(server, replace(job, requests=2 * len(fleet)), copies, job.seconds)
            for drops in (False, True):
                load = replace(job, drops_unchanged=drops)
                figures = measure(server, load, copies, job.seconds)
                rows.append({"fleet": name, "drop_unchanged": drops} | figures)
                print(json.dumps(rows[-1]), flush=True)
    report({"gpu": current_platform.get_device_name(), "results": rows}, args.output)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
