# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Time whole caption jobs on a GPU: plain, measured, with skipping, and split at shots.

They share one server, so no engine's start is timed. docs/benchmarking/captioning.md
gives the method.
"""

import argparse
import os
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from unittest.mock import patch

import av
import caption_setup as setup
import jobs
from job_inputs import JOBS, make_files
from nvdec_limit import frames_limit
from serving import API_PROCESSES, HERE, Row, mps
from shot_recordings import joined_recordings
from skipping_clips import HELD, darkened

from vllm.entrypoints.caption.api import caption
from vllm.entrypoints.caption.job.record import Record
from vllm.multimodal.shots import find_shots, shot_decoders
from vllm.platforms import current_platform

PARTS = ("measure", "skip", "shots")
SPOILERS = (darkened(0), HELD, "scale=iw/32:ih/32,scale=iw*32:ih*32")
# The good clips are copies of a few, so each is looked up but none is a duplicate.
SKIP = "black,frozen,blurred,duplicate=0"


def spoilt(clips: list[Path]) -> Iterator[Path]:
    """A black, frozen or blurred clip for each, of its size and length."""
    (folder := clips[0].parent / "spoilt").mkdir(exist_ok=True)
    for number, clip in enumerate(clips):
        if not (path := folder / f"{clip.stem}.mp4").exists():
            with av.open(clip) as source:
                seconds = (source.duration or 0) / av.time_base
            command = [
                "ffmpeg",
                "-nostdin",
                "-y",
                "-v",
                "error",
                "-i",
                str(clip),
                "-an",
            ]
            command += ["-t", str(seconds), "-vf", SPOILERS[number % len(SPOILERS)]]
            command += ["-pix_fmt", "yuv420p", "-preset", "veryfast", "-g", "60"]
            subprocess.run([*command, part := folder / "unfinished.mp4"], check=True)
            part.rename(path)
        yield path


def timed(
    url: str,
    rows: list[Any],
    opener: Path | None,
    name: str = "captions",
    **options: Any,
) -> tuple[Row, list[Record]]:
    """The figures of one job with the requests of `JOBS[name]`, and its lines.

    The clock starts once `opener`, a clip of one shot, is answered. The job's own
    processes have then started, as they otherwise do while its engine does.
    """
    body, has_begun = JOBS[name].request(HERE), threading.Event()
    del body["messages"]
    options |= {"max_tokens": body.pop("max_tokens"), "extra_body": body}

    def flowing() -> Iterator[Any]:
        if opener:
            yield opener
            has_begun.wait()
        yield from rows

    results = caption(flowing(), server=url, send_paths=True, **options)
    if opener:
        next(results)
    has_begun.set()
    began, lines = time.perf_counter(), list(results)
    seconds = time.perf_counter() - began
    return {
        "seconds": round(seconds, 2),
        "lines": len(lines),
        "per_s": round(len(lines) / seconds, 2),
        "skipped": sum(bool(line.skipped) for line in lines),
        "errors": sorted(
            {line.error for line in lines if line.error and not line.skipped}
        )[:3],
    }, lines


def clip_jobs(
    part: str, url: str, args: argparse.Namespace
) -> Iterator[tuple[str, Row]]:
    good = make_files("clips", args.clip_dir)
    arms: dict[str, tuple[list[Path], str, Row]] = {
        "warm-up": (good, "captions", {"measure": True})
    }
    if part == "skip":
        mixed = [*good, *spoilt(good)]
        arms["half worthless"] = mixed, "captions", {}
        arms["skip"] = mixed, "captions", {"skip": SKIP}
    else:
        arms["captions"] = good, "captions", {}
        # Again in the other order, so that a drift favours neither.
        arms["measure"] = arms["measure again"] = good, "captions", {"measure": True}
        arms["captions again"] = arms["captions"]
        arms["labels"] = good, "labels", {}
    for arm, (clips, name, options) in arms.items():
        count = 2 * len(good) if arm == "warm-up" else args.clips
        with tempfile.TemporaryDirectory(dir=args.clip_dir) as folder:
            copies = setup.make_copies(clips, count, Path(folder, "clips"))
            yield arm, timed(url, copies, None, name, **options)[0]


def shot_jobs(url: str, args: argparse.Namespace) -> Iterator[tuple[str, Row]]:
    files, decoders = joined_recordings(args.clip_dir), shot_decoders()
    contents = [file.read_bytes() for file in files]
    for _ in ("to build the decoders", "timed"):
        began = time.perf_counter()
        found = [find_shots(data, kept=decoders) for data in contents]
        seconds = time.perf_counter() - began
    del decoders
    figures = {
        "seconds": round(seconds, 2),
        "frames_per_s": round(sum(len(s.timeline.times) for s in found) / seconds),
        "nvdec_frames_per_s": round(frames_limit(files)),
        "backends": sorted({shots.backend for shots in found}),
    }
    yield "finding shots", figures
    with tempfile.TemporaryDirectory(dir=args.clip_dir) as folder:
        first, second = (
            setup.make_copies(files, len(files), Path(folder, name)) for name in "ab"
        )
        opener = make_files("clips", args.clip_dir)[0]
        figures, lines = timed(url, first, opener, split="shots")
        yield "split shots", figures
        twin = {str(one): other for one, other in zip(first, second)}
        rows = [
            {"path": twin[str(line.path)], "start": line.start, "end": line.end}
            for line in lines
        ]
        yield "the same pieces", timed(url, rows, opener)[0]


def main(scratch: Path, stack: ExitStack) -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("--output", type=Path, required=True, help="JSON; a log is written beside it")
    add("--server", help="use this one, in place of jobs.py's `ours-tuned`")
    add("--parts", nargs="+", choices=PARTS, default=PARTS)
    add("--model", choices=["tiny", "2b", "8b"], default="2b")
    add("--clips", type=int, default=312, help="in each job of clips")
    add("--kv-cache-gib", type=int, default=44)
    add("--clip-dir", type=Path, default=HERE.parents[1] / ".build/clips")
    args, engine = parser.parse_known_args()
    args.engine, args.clip_dir = engine, args.clip_dir.resolve()
    if (url := args.server) is None:
        stack.enter_context(mps(scratch))
        server = stack.enter_context(jobs.start("ours-tuned", args, scratch))
        server.wait_until_ready(API_PROCESSES)
        url = server.url
        # As under the command's own engine, shots are found outside MPS.
        stack.enter_context(
            patch.dict(os.environ, CUDA_MPS_PIPE_DIRECTORY=str(scratch))
        )
    result: Row = {"device": current_platform.get_device_name()}
    for part in args.parts:
        rows = shot_jobs(url, args) if part == "shots" else clip_jobs(part, url, args)
        for name, figures in rows:
            result[name] = figures
            # At once, so that a run that is cut short keeps what it has.
            setup.report(result, args.output)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        main(Path(folder), stack)
