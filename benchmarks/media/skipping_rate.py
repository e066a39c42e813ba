# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""What `--measure` costs of a job's rate, and what `--skip` saves of its time.

Each arm is a whole run of `vllm caption`, timed from when its engine is ready. The
worthless clips are made from the good ones, at their size and length, with ffmpeg.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import caption_setup as setup
from skipping_clips import HELD, darkened

from vllm.platforms import current_platform

SPOILERS = (darkened(0), HELD, "scale=iw/32:ih/32,scale=iw*32:ih*32")
# The good clips are copies of a few, so each is looked up but none is a duplicate.
SKIP = "--skip=black,frozen,blurred,duplicate=0"


def spoil(clip: Path, filter_: str, target: Path) -> Path:
    probe = [
        "ffprobe",
        "-v",
        "error",
        "-show_entries",
        "format=duration",
        "-of",
        "json",
    ]
    seconds = json.loads(subprocess.check_output([*probe, clip]))["format"]["duration"]
    command = [
        "ffmpeg",
        "-nostdin",
        "-v",
        "error",
        "-i",
        str(clip),
        "-an",
        "-t",
        seconds,
    ]
    options = ["-vf", filter_, "-pix_fmt", "yuv420p", "-preset", "veryfast"]
    subprocess.run([*command, *options, target], check=True)
    return target


def run_arm(clips: Path, output: Path, *options: object) -> dict[str, float]:
    log, count = output.with_suffix(".jsonl.log"), len(list(clips.iterdir()))
    for stale in (output, log):
        stale.unlink(missing_ok=True)
    with setup.running("caption", clips, "-o", output, *options) as process:
        setup.wait_until(lambda: setup.count_in(log, "startup complete"), process)
        start = time.perf_counter()
        setup.wait_until(lambda: setup.count_in(output, "\n") >= count, process)
        seconds = time.perf_counter() - start
        if process.wait():
            sys.exit(f"error: some clips failed. See {output}")
    return {
        "seconds": round(seconds, 2),
        "skipped": setup.count_in(output, '"skipped"'),
    }


def main(scratch: Path) -> None:
    args, engine = setup.parse(__doc__, clips=864)
    setup.make_model(args.model, model := scratch / "model")
    spoilt = [
        spoil(clip, SPOILERS[number % len(SPOILERS)], scratch / f"{number}.mp4")
        for number, clip in enumerate(args.clip)
    ]
    setup.make_copies(args.clip, args.clips, good := scratch / "good")
    kept = setup.make_copies(args.clip, args.clips // 2, scratch / "kept")
    worthless = setup.make_copies(spoilt, args.clips // 2, scratch / "worthless")
    (mixed := scratch / "mixed").mkdir()
    for number, pair in enumerate(zip(kept, worthless)):
        for side, clip in enumerate(pair):
            clip.rename(mixed / f"{number:06}-{side}{clip.suffix}")

    arms = {
        "plain": (good, []),
        "measure": (good, ["--measure"]),
        "mixed": (mixed, []),
        "mixed-skip": (mixed, [SKIP]),
    }
    result = {}
    for name, (clips, own) in arms.items():
        output = args.output.with_name(f"{args.output.stem}-{name}.jsonl")
        options = f"--model={model}", *setup.REQUEST, *engine, *own
        result[name] = run_arm(clips, output, *options)
    seconds = {name: arm["seconds"] for name, arm in result.items()}
    ratios = {
        "rate_with_measure": round(seconds["plain"] / seconds["measure"], 3),
        "time_with_skip": round(seconds["mixed-skip"] / seconds["mixed"], 3),
    }
    about = {"device": current_platform.get_device_name(), "clips": args.clips}
    setup.report(about | result | ratios, args.output)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
