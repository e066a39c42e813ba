# SPDX-License-Identifier: Apache-2.0
"""Find the most cameras that one engine keeps up with. cameras.py runs it.

The engine is the command's own. It is started once for all the trials.
"""

import argparse
import asyncio
import json
import math
import shutil
import time
from collections.abc import Iterable
from contextlib import AbstractAsyncContextManager, closing, nullcontext, suppress
from dataclasses import dataclass
from datetime import datetime
from itertools import product
from pathlib import Path
from typing import Any

import camera_setup as rig
import caption_setup as setup

from vllm.entrypoints.caption.command.listing import job_of, splitting_of
from vllm.entrypoints.caption.job.clip import Clip
from vllm.entrypoints.caption.job.limits import raise_own_limits
from vllm.entrypoints.caption.job.record import Record
from vllm.entrypoints.caption.job.spec import CaptionJob
from vllm.entrypoints.caption.live.session import LiveOptions, Session
from vllm.entrypoints.caption.runners.dispatch import Asker, caption_all
from vllm.entrypoints.caption.runners.engines import LocalRunner, own_options
from vllm.entrypoints.caption.runners.in_flight import InFlight
from vllm.entrypoints.cli.caption import CaptionSubcommand
from vllm.platforms import current_platform

Row = dict[str, Any]
WINDOW, FRAMES = 10, 80
# Qwen3-VL keeps a picture's shape. This gives 608x352, which is 7% more than 448x448.
_SIZE = {"shortest_edge": 65536, "longest_edge": FRAMES * 628 * 353}
_ENGINE = [
    *("--load-format=dummy", "--dtype=bfloat16", "--max-model-len=16384"),
    *("--quantization=fp8_per_channel", "--kv-cache-dtype=fp8", "--preset=fast"),
    # A replayed window must cost as much as a new one.
    "--no-enable-prefix-caching",
    "--trust-request-mm-kwargs",
    f"--mm-processor-kwargs={json.dumps({'size': _SIZE})}",
]


@dataclass
class Engine:
    """A runner that is connected already."""

    model: str
    asker: Asker
    job: CaptionJob
    options: LiveOptions

    def spare_gpu_bytes(self) -> None:
        return None

    def connected(self, job: CaptionJob) -> AbstractAsyncContextManager[Asker]:
        return nullcontext(self.asker)

    async def rate_on(self, files: Iterable[Path]) -> Row:
        """Each file's first window, from an idle engine to the last answer."""
        groups = [[Clip(str(f), str(f), start=0, end=WINDOW)] for f in files]
        lines, began = list[Record](), time.monotonic()
        await caption_all(self, self.job, groups, lines.append)
        if errors := {line.error for line in lines if line.error}:
            raise SystemExit(f"error: {errors}")
        return {
            "windows_per_s": round(len(lines) / (time.monotonic() - began), 3),
            "frames": sorted({len(line.timestamps or ()) for line in lines}),
            "prompt_tokens": sorted({line.prompt_tokens or 0 for line in lines}),
            "decoders": sorted({str(line.decoder) for line in lines}),
        }

    async def trial(self, urls: list[str], seconds: int) -> Row:
        """Judge the windows that end within `seconds`, once all cameras have begun."""
        clips = [Clip(url, url) for url in urls]
        session = await asyncio.to_thread(Session, clips, self.options, self.job, self)
        began = time.time() + 2 * WINDOW
        delays, unanswered = list[float](), list[Record]()

        def write(line: Record) -> None:
            ended = datetime.fromisoformat(str(line.end_utc)).timestamp()
            if line.error:
                unanswered.append(line)
            elif began <= ended < began + seconds:
                delays.append(time.time() - ended)

        with closing(session), suppress(TimeoutError):
            work = caption_all(session.runner, self.job, session.groups(), write)
            await asyncio.wait_for(work, began + seconds + WINDOW - time.time())
        due = len(urls) * seconds // WINDOW
        on_time = sum(delay <= WINDOW for delay in delays) / max(due, len(delays))
        return {
            "cameras": len(urls),
            "on_time": round(on_time, 3),
            "median_delay_s": round(sorted(delays)[len(delays) // 2], 1)
            if delays
            else None,
            "unanswered": len(unanswered),
            "keeps_up": on_time >= 0.95 and not unanswered,
        }


async def most_cameras(
    args: argparse.Namespace, engine: Engine, files: list[Path], port: int, folder: Path
) -> Row:
    copies = setup.make_copies(files, args.windows, folder)
    from_files = await engine.rate_on(copies)
    shutil.rmtree(folder)
    print(json.dumps(from_files), flush=True)
    ceiling = WINDOW * from_files["windows_per_s"]
    # Steps of 2% lead from the target to the most that keep up.
    count, step = math.ceil(0.95 * ceiling), math.ceil(0.02 * ceiling)
    trials = list[Row]()
    while count > 0 and len(trials) < args.trials:
        with rig.cameras(port, range(count), files) as urls:
            trials.append(await engine.trial(urls, args.seconds or 120))
        print(json.dumps(trials[-1]), flush=True)
        if len({trial["keeps_up"] for trial in trials}) == 2:
            break
        count += step if trials[-1]["keeps_up"] else -step
    most = max((trial["cameras"] for trial in trials if trial["keeps_up"]), default=0)
    return {
        "cameras": most,
        "share_of_the_files_rate": round(most / ceiling, 3),
        "files": from_files,
        "trials": trials,
    }


async def capacity(
    args: argparse.Namespace, engine_options: list[str], scratch: Path, port: int
) -> Row:
    raise_own_limits()
    model = scratch / "model" if args.stand_in else setup.model_folder(args)
    command = ["-o", "-", f"--model={model}", f"--window={WINDOW}"]
    command += [f"--num-frames={FRAMES}", *_ENGINE, *engine_options]
    given = CaptionSubcommand().parse(command)
    limits = InFlight(given.max_inflight, given.max_inflight_mb << 20)
    options = own_options(given.serve_options, given.model)
    runner = LocalRunner(options, limits, args.output.with_suffix(".log"))
    kind = (2, 180, 150_000) if args.stand_in else (8, 1080, 4_000_000)
    device = "a stand-in" if args.stand_in else current_platform.get_device_name()
    result: Row = {"device": device, "model": args.model, "settings": []}

    async with runner.connected(job_of(given).with_model(runner.model)) as asker:
        for scene, tokens in product(args.scenes, args.tokens):
            files = rig.recordings(args.clip_dir, *kind, 14, scene == "still")
            video = {"drop_unchanged": scene == "still"}
            body = {"ignore_eos": True, "media_io_kwargs": {"video": video}}
            request = [f"--max-tokens={tokens}", f"--extra-body={json.dumps(body)}"]
            given = CaptionSubcommand().parse([*command, *request])
            job = job_of(given).with_model(runner.model)
            engine = Engine(runner.model, asker, job, LiveOptions(splitting_of(given)))
            await engine.rate_on(files)
            row = await most_cameras(args, engine, files, port, scratch / "files")
            result["settings"].append({"scene": scene, "tokens": tokens} | row)
            # At once, so that a run that is cut short keeps what it has.
            setup.report(result, args.output)
    return result
