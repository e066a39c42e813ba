#!/usr/bin/env python3
# SPDX-License-Identifier: Apache-2.0
"""Serve still and mixed clips on a GPU, with and without `drop_unchanged`.

docs/benchmarking/unchanged_frames.md has the method. Other options go to the server.
"""

import argparse
import json
import os
import tempfile
from pathlib import Path

from caption_setup import model_folder, report
from serving import (
    API_PROCESSES,
    FLAGS,
    HERE,
    OPTIONS,
    RESIDENT,
    VLLM,
    Row,
    Server,
    measure_clips,
    mps,
)

from vllm.benchmarks.media_fleet import generate_fleet, shuffled
from vllm.platforms import current_platform

IN_FLIGHT = 64


def main(scratch: Path) -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("--output", type=Path, required=True, help="JSON; a log is written beside it")
    add("--model", choices=["tiny", "2b", "8b"], default="2b")
    add("--clips", type=int, default=312, help="in each load")
    add("--clip-dir", type=Path, default=HERE.parents[1] / ".build/clips")
    args, engine = parser.parse_known_args()
    fleets = {
        name: generate_fleet(args.clip_dir.resolve(), is_still=name == "still")
        for name in ("still", "mixed")
    }
    options = OPTIONS | {
        "allowed-local-media-path": "/",
        "kv-cache-memory-bytes": "44G",
    }
    command = [*VLLM, "serve", str(model_folder(args)), *FLAGS.split()]
    command += [f"--{option}={value}" for option, value in options.items()]
    rows, cores = list[Row](), len(os.sched_getaffinity(0))
    log = args.output.with_suffix(".log")
    with mps(scratch), Server([*command, *RESIDENT, *engine], log) as server:
        server.wait_until_ready(API_PROCESSES)
        for name, fleet in fleets.items():
            measure_clips(server, fleet * 2, IN_FLIGHT, cores, {})
            for drops in (False, True):
                clips, video = shuffled(fleet, args.clips), {"drop_unchanged": drops}
                figures = measure_clips(server, clips, IN_FLIGHT, cores, video)
                rows.append({"fleet": name} | video | figures)
                print(json.dumps(rows[-1]), flush=True)
    report({"gpu": current_platform.get_device_name(), "results": rows}, args.output)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
