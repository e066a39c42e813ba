# SPDX-License-Identifier: Apache-2.0
"""The launch and the clips, for the benchmarks of `vllm replicas`."""

import argparse
import os
import socket
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil
from caption_setup import count_in, running
from serving import HERE

from vllm.benchmarks.media_fleet import generate_fleet


@contextmanager
def replicas(
    *arguments: object, log: Path, env: dict[str, str]
) -> Iterator[tuple[psutil.Popen, str]]:
    """Run `vllm replicas` on a free port. Yields it and its URL once all serve."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = ["replicas", *arguments, f"--port={port}"]
    with (
        log.open("w") as file,
        running(*command, stdout=file, stderr=file, env=os.environ | env) as launcher,
    ):
        while not count_in(log, "All replicas are serving"):
            if launcher.poll() is not None:
                sys.exit(f"error: {log} ends:\n{log.read_text()[-4000:]}")
            time.sleep(0.1)
        yield launcher, f"http://127.0.0.1:{port}"
        # The next launch needs the GPUs' memory back.
        launcher.terminate()
        launcher.wait()


def add_fleet_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--clip-dir", type=Path, default=HERE.parents[1] / ".build/clips")
    add("--clips", type=Path, help="a folder of MP4 files, in place of the fleet")


def fleet(args: argparse.Namespace) -> list[Path]:
    if args.clips is None:
        return generate_fleet(args.clip_dir.resolve())
    if not (clips := sorted(args.clips.resolve().glob("*.mp4"))):
        sys.exit(f"error: {args.clips} holds no .mp4 file")
    return clips
