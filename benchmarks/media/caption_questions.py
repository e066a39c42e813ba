# SPDX-License-Identifier: Apache-2.0
"""What three questions about each clip cost, beside one, with short answers.

The command's own engine serves both, with the settings that it gets for questions.
Every run has clips that the engine has not seen. `--weights NAME` takes a real model,
with the command's defaults, in place of a weightless one.
"""

import argparse
import asyncio
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import caption_setup as setup
import psutil
from serving import cpu_seconds

from vllm.entrypoints.caption.job.clip import Clip
from vllm.entrypoints.caption.job.record import Record
from vllm.entrypoints.caption.job.spec import make_job
from vllm.entrypoints.caption.requests.questions import by_clip, with_prompts
from vllm.entrypoints.caption.runners.engines import own_engine
from vllm.entrypoints.caption.runners.in_flight import InFlight
from vllm.entrypoints.cli.caption import CaptionSubcommand
from vllm.entrypoints.launchers.video_defaults import Machine

QUESTIONS = {
    "place": {"prompt": "Where was this filmed? Answer in a few words."},
    "people": {"prompt": "How many people are visible?"},
    "camera": {"prompt": "Is the camera still, or does it move?"},
}


async def main(scratch: Path) -> None:
    args, engine = setup.parse(__doc__, clips=144)
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--weights")
    real, engine = parser.parse_known_args(engine)
    if real.weights:
        options = {"model": real.weights}
    else:
        options = CaptionSubcommand().parse(["-o", "unused", *engine]).serve_options
        setup.make_model(args.model, scratch / "model")
        options["model"] = str(scratch / "model")
    short = partial(make_job, max_tokens=8, extra_body={"ignore_eos": True})
    job = short(questions=QUESTIONS).with_model(options["model"])
    machine = Machine.detect()
    limits, log = InFlight(None, 2 << 30, True), args.output.with_suffix(".log")
    runs: list[dict[str, Any]] = []
    async with own_engine(options, machine, job, limits, log) as client:
        family = [psutil.Process(), *psutil.Process().children(recursive=True)]
        # The first run warms the engine up.
        for number, count in enumerate((3, 1, 3, 1, 3)):
            total = args.clips if number else args.clips // 3
            files = setup.make_copies(args.clip, total, scratch / str(number))
            asked = short(questions=dict(list(QUESTIONS.items())[:count]))
            clips = with_prompts((Clip(str(f), str(f)) for f in files), asked, ())
            records: list[Record] = []
            start, cpu = time.perf_counter(), cpu_seconds(family)
            await asyncio.gather(
                *(client.try_asking(each, records.append) for each in by_clip(clips))
            )
            if errors := {record.error for record in records} - {None}:
                sys.exit(f"error: {errors}")
            runs.append(
                {
                    "questions": count,
                    "ms_per_clip": round((time.perf_counter() - start) * 1e3 / total),
                    "cpu_ms_per_clip": round((cpu_seconds(family) - cpu) * 1e3 / total),
                }
            )
            print(runs[-1], flush=True)
    result = {
        "model": real.weights or args.model,
        "clips": args.clips,
        "runs": runs[1:],
    }
    for name, key in (("ratio", "ms_per_clip"), ("cpu_ratio", "cpu_ms_per_clip")):
        one, three = (sum(run[key] for run in runs[n::2]) for n in (1, 2))
        result[name] = round(three / one, 2)
    setup.report(result, args.output)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(Path(folder)))
