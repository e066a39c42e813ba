#!/usr/bin/env python3
# SPDX-License-Identifier: Apache-2.0
"""Measure what 16 frames of a long video cost. See docs/benchmarking/sources.md.

Each load runs in a forked process, after a short clip has warmed the libraries up.
With stock vLLM first on PYTHONPATH, `files` and `http` measure that instead.
"""

import argparse
import json
import multiprocessing
import os
import re
import shutil
import statistics
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import product
from pathlib import Path
from typing import Any

import av
import numpy as np

from vllm.multimodal.media import MediaConnector

FRAMES = 16
FORKS = multiprocessing.get_context("fork")


def load(url: str, backend: str) -> None:
    if backend.startswith("torchcodec-"):
        from torchcodec.decoders import VideoDecoder

        mode: Any = backend.partition("-")[2]
        decoder = VideoDecoder(url, seek_mode=mode)
        numbers = np.linspace(0, len(decoder) - 1, FRAMES, dtype=int)
        decoder.get_frames_at(numbers.tolist())
        return
    options = {"video": {"num_frames": FRAMES, "backend": backend}}
    frames, _ = MediaConnector(options, allowed_local_media_path="/").fetch_video(url)
    assert len(frames) == FRAMES


def _counter(file: str, name: str) -> int:
    return int(re.findall(rf"{name}:\s*(\d+)", Path("/proc/self", file).read_text())[0])


def _measure(work: Callable[[], object], warm_up: Callable[[], object]) -> Any:
    warm_up()
    Path("/proc/self/clear_refs").write_text("5")  # The peak starts anew.
    memory, read = _counter("status", "VmRSS"), _counter("io", "rchar")
    cpu, wall = time.process_time(), time.perf_counter()
    work()
    return {
        "cpu_s": time.process_time() - cpu,
        "wall_s": time.perf_counter() - wall,
        "added_mib": (_counter("status", "VmHWM") - memory) / 1024,
        "read_mb": (_counter("io", "rchar") - read) / 1e6,
    }


def measure(
    args: argparse.Namespace, work: Callable[[], object], backend: str
) -> dict[str, float]:
    warm_up = partial(load, args.warm_up.resolve().as_uri(), backend)
    with ProcessPoolExecutor(1, FORKS) as fresh:
        return fresh.submit(_measure, work, warm_up).result()


@contextmanager
def serving(path: Path, latency: float) -> Iterator[tuple[str, Any]]:
    """A URL for `path`, and the counts of requests and of bytes sent."""
    counts, size = FORKS.Array("q", 2), path.stat().st_size

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_GET(self) -> None:
            time.sleep(latency)
            asked = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers["Range"] or "")
            at, stop = 0, size
            self.send_response(206 if asked else 200)
            if asked:
                at, stop = int(asked[1]), min(int(asked[2] or size) + 1, size)
                self.send_header("Content-Range", f"bytes {at}-{stop - 1}/{size}")
            self.send_header("Content-Length", str(stop - at))
            self.send_header("ETag", '"1"')
            self.end_headers()
            start = at
            with suppress(OSError), path.open("rb") as file:
                while at < stop:
                    out = self.connection.fileno()
                    at += os.sendfile(out, file.fileno(), at, min(stop - at, 1 << 18))
            with counts.get_lock():
                counts[0], counts[1] = counts[0] + 1, counts[1] + at - start

        def log_message(self, *_: Any) -> None:
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 256

        def handle_error(self, *_: Any) -> None:
            pass

    with Server(("127.0.0.1", 0), Handler) as server:
        (process := FORKS.Process(target=server.serve_forever)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/{path.name}", counts
        finally:
            process.kill()


def files(args: argparse.Namespace, path: Path, backend: str) -> dict[str, Any]:
    return measure(args, partial(load, path.as_uri(), backend), backend)


def http(args: argparse.Namespace, path: Path, backend: str) -> dict[str, Any]:
    with serving(path, args.latency_ms / 1000) as (url, counts):
        result = measure(args, partial(load, url, backend), backend)
        time.sleep(0.2)
        del result["read_mb"]
        return result | {"requests": counts[0], "sent_mb": counts[1] / 1e6}


def _in_turns(urls: dict[str, list[str]], backend: str, warm_up: str) -> dict[str, Any]:
    """Each list's CPU time. They take turns, so other work slows them alike."""
    from vllm.multimodal.loading.context import MediaContext, using
    from vllm.multimodal.loading.index_cache import IndexCache

    load(warm_up, backend)
    seconds = dict.fromkeys(urls, 0.0)
    # A server keeps indexes between requests.
    with using(MediaContext(indexes=IndexCache())):
        for turn in zip(*urls.values()):
            for name, url in zip(urls, turn):
                began = time.process_time()
                load(url, backend)
                seconds[name] += time.process_time() - began
    return {f"{name}_cpu_s": total for name, total in seconds.items()}


def ranges(args: argparse.Namespace, path: Path, backend: str) -> dict[str, Any]:
    """Ranges of 10 s, spread over the file, beside the same pieces cut beforehand."""
    with av.open(path) as container:
        last = (container.duration or 0) // 10**7 - 1
    starts = 10 * np.unique(np.linspace(0, last, args.pieces, dtype=int))
    with tempfile.TemporaryDirectory() as folder:
        cut = "-c copy -f segment -segment_time 10 -segment_time_delta 0.5"
        command = ["ffmpeg", "-v", "error", "-i", str(path), *cut.split()]
        command += ["-reset_timestamps", "1", f"{folder}/%d{path.suffix}"]
        subprocess.run(command, check=True)
        clips = [Path(folder, f"{start // 10}{path.suffix}") for start in starts]
        urls = {
            "clips": [clip.as_uri() for clip in clips],
            "ranges": [f"{path.as_uri()}#t={at},{at + 10}" for at in starts],
        }
        with ProcessPoolExecutor(1, FORKS) as fresh:
            warm_up = args.warm_up.resolve().as_uri()
            cpu = fresh.submit(_in_turns, urls, backend, warm_up).result()
    return {"pieces": len(starts)} | cpu


@contextmanager
def damaged_copy(path: Path) -> Iterator[Path]:
    """300 kB are zeroed just before a sampled frame."""
    with av.open(path) as container:
        places = [packet.pos for packet in container.demux(video=0) if packet.size]
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(path, copy := Path(folder, path.name))
        with copy.open("r+b") as file:
            file.seek((places[len(places) * 7 // (FRAMES - 1)] or 0) - 300_000)
            file.write(bytes(300_000))
        yield copy


def damage(args: argparse.Namespace, path: Path, backend: str) -> dict[str, Any]:
    with damaged_copy(path) as copy:
        pair = {"sound_cpu_s": path, "damaged_cpu_s": copy}
        return {name: files(args, p, backend)["cpu_s"] for name, p in pair.items()}


def main() -> None:
    kinds = {kind.__name__: kind for kind in (files, http, ranges, damage)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=kinds)
    parser.add_argument("videos", nargs="+", type=Path)
    parser.add_argument("--warm-up", type=Path, required=True, help="a short clip")
    parser.add_argument(
        "--backends",
        nargs="+",
        default=["pyav"],
        help="vLLM's, or torchcodec-exact or torchcodec-approximate for that alone",
    )
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--latency-ms", type=float, default=30)
    parser.add_argument("--pieces", type=int, default=360)
    args = parser.parse_args()
    results: dict[tuple[Path, str], list[dict[str, Any]]] = defaultdict(list)
    # The cases take turns, so that a change in the machine's speed meets them all.
    for run, path, backend in product(range(args.runs), args.videos, args.backends):
        runs = results[path, backend]
        runs.append(kinds[args.kind](args, path.resolve(), backend))
        if run == args.runs - 1:
            row = {"kind": args.kind, "video": path.name, "backend": backend}
            row |= {k: round(statistics.median(r[k] for r in runs), 2) for k in runs[0]}
            print(json.dumps(row), flush=True)


if __name__ == "__main__":
    main()
