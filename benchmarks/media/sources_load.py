#!/usr/bin/env python3
# SPDX-License-Identifier: Apache-2.0
"""Measure a front end's memory and latency while large videos arrive.

It starts `vllm launch render`, which needs no GPU. See docs/benchmarking/sources.md.
"""

import argparse
import base64
import json
import re
import sys
import tempfile
import time
import urllib.request
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from sources import FRAMES, damaged_copy, serving

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tools"))

from servers import VLLM, Server  # noqa: E402

VIDEO = {"backend": "pyav", "min_frames": FRAMES, "max_frames": FRAMES}
# Small pictures keep the replies, which hold them, out of the figures.
SIZE = {"size": {"shortest_edge": 4096, "longest_edge": 262144}}


def seconds_for(server: Server, url: bytes) -> float:
    """Each request has a salt of its own, so none shares another's work."""
    content = [{"type": "video_url", "video_url": {"url": "@"}}]
    chat = {"messages": [{"role": "user", "content": content}]}
    text = json.dumps(chat | {"cache_salt": uuid.uuid4().hex}).encode()
    before, _, after = text.partition(b"@")
    length = str(len(before) + len(url) + len(after))
    request = urllib.request.Request(
        f"{server.url}/v1/chat/completions/render",
        [before, url, after],
        {"Content-Type": "application/json", "Content-Length": length},
    )
    start = time.perf_counter()
    urllib.request.urlopen(request).read()
    return time.perf_counter() - start


def process_file(server: Server, name: str) -> Path:
    return Path(f"/proc/{server.processes()[0][0].pid}", name)


def mib(server: Server, name: str) -> float:
    status = process_file(server, "status").read_text()
    return int(re.findall(rf"{name}:\s*(\d+)", status)[0]) / 1024


def burst(server: Server, url: bytes, count: int, small: bytes | None) -> Any:
    """Meanwhile it asks for `/health`, or for a small clip, again and again."""
    process_file(server, "clear_refs").write_text("5")  # The peak starts anew.
    longest, began = 0.0, time.perf_counter()
    with ThreadPoolExecutor(count) as clients:
        requests = [clients.submit(seconds_for, server, url) for _ in range(count)]
        while not all(request.done() for request in requests):
            start = time.perf_counter()
            if small:
                seconds_for(server, small)
            else:
                urllib.request.urlopen(f"{server.url}/health").read()
            longest = max(longest, time.perf_counter() - start)
            time.sleep(0.02)
    refused = 0
    for request in requests:
        if getattr(request.exception(), "code", None) == 503:
            refused += 1
        else:
            request.result()
    return {
        "requests": count,
        "refused": refused,
        "wall_s": round(time.perf_counter() - began, 1),
        "longest_small_s" if small else "longest_health_s": round(longest, 2),
    }


def upload(path: Path) -> bytes:
    return b"data:video/mp4;base64," + base64.b64encode(path.read_bytes())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="as `make_model.py tiny` writes")
    for name in ("small", "large", "larger"):
        parser.add_argument(f"--{name}", type=Path, required=True)
    parser.add_argument("--requests", type=int, default=24)
    args = parser.parse_args()
    command = [*VLLM, "launch", "render", args.model, "--allowed-local-media-path=/"]
    command += [f"--media-io-kwargs={json.dumps({'video': VIDEO})}"]
    command += [f"--mm-processor-kwargs={json.dumps(SIZE)}", "--max-model-len=8192"]
    small, count = args.small.resolve().as_uri().encode(), args.requests
    with (
        serving(args.large, 0.03) as (url, _),
        damaged_copy(args.large) as damaged,
        tempfile.TemporaryDirectory() as folder,
        Server(command, Path(folder, "log")) as server,
    ):
        server.wait_until_ready()
        alone = min(seconds_for(server, small) for _ in range(3))
        print(json.dumps({"case": "a small clip alone", "seconds": round(alone, 2)}))
        # What one case leaves behind counts toward the next, so the lightest is first.
        idle = mib(server, "VmRSS")
        cases = {
            "large damaged files": (damaged.as_uri().encode(), count // 2, small),
            "large URLs": (url.encode(), count, None),
            "one larger upload": (upload(args.larger), 1, None),
            "large uploads": (upload(args.large), count, None),
        }
        for case, arguments in cases.items():
            row = {"case": case} | burst(server, *arguments)
            row["added_mib"] = round(mib(server, "VmHWM") - idle)
            print(json.dumps(row), flush=True)


if __name__ == "__main__":
    main()
