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
from collections import Counter
from collections.abc import Iterable
from contextlib import AbstractAsyncContextManager, closing, nullcontext, suppress
from dataclasses import dataclass
from datetime import datetime
from itertools import product
from pathlib import Path
from typing import Any

import camera_setup as rig
import caption_setup as setup
import numpy as np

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
_ON_TIME, _PRECISION = 0.95, 0.05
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
            "answer_tokens": sorted({line.completion_tokens or 0 for line in lines}),
            "decoders": sorted({str(line.decoder) for line in lines}),
        }

    async def trial(self, urls: list[str], seconds: int) -> Row:
        """Judge the windows that end within `seconds`, once all cameras have begun.

        It ends as soon as the verdict is certain.
        """
        clips = [Clip(url, url) for url in urls]
        session = await asyncio.to_thread(Session, clips, self.options, self.job, self)
        began = time.time() + 2 * WINDOW
        delays, unanswered = list[float](), list[Record]()
        due, is_decided = len(urls) * seconds // WINDOW, asyncio.Event()

        def write(line: Record) -> None:
            if line.error:
                unanswered.append(line)
            else:
                ended = datetime.fromisoformat(str(line.end_utc)).timestamp()
                if began <= ended < began + seconds:
                    delays.append(time.time() - ended)
            late = sum(delay > WINDOW for delay in delays)
            if unanswered or late > (1 - _ON_TIME) * due or len(delays) >= due:
                is_decided.set()

        with closing(session):
            work = caption_all(session.runner, self.job, session.groups(), write)
            tasks = asyncio.create_task(work), asyncio.create_task(is_decided.wait())
            left = began + seconds + WINDOW - time.time()
            await asyncio.wait(tasks, timeout=left, return_when=asyncio.FIRST_COMPLETED)
            for task in tasks:
                task.cancel()
                with suppress(asyncio.CancelledError):
                    await task
        on_time = sum(delay <= WINDOW for delay in delays)
        # So that a queue that grows shows, even while it is short.
        parts = [part for part in np.array_split(delays, 3) if len(part)]
        return {
            "cameras": len(urls),
            "due": due,
            "on_time": on_time,
            "late": len(delays) - on_time,
            "median_delay_s_by_third": [round(np.median(part), 1) for part in parts],
            "unanswered": dict(Counter(line.error for line in unanswered)),
            "keeps_up": on_time >= _ON_TIME * max(due, len(delays)) and not unanswered,
        }


async def most_cameras(
    args: argparse.Namespace, engine: Engine, files: list[Path], port: int, folder: Path
) -> Row:
    copies = setup.make_copies(files, args.windows, folder)
    from_files = await engine.rate_on(copies)
    shutil.rmtree(folder)
    print(json.dumps(from_files), flush=True)
    ceiling = WINDOW * from_files["windows_per_s"]
    most, too_many, trials = 0, math.ceil(ceiling), list[Row]()
    step = math.ceil(_PRECISION * ceiling)
    while too_many - most > step and len(trials) < args.trials:
        # Down from the files' rate in growing steps, and then by halves.
        lower = math.ceil(ceiling * (1 - _PRECISION * 2 ** len(trials)))
        count = max(min(lower, too_many - 1), (most + too_many) // 2)
        with rig.cameras(port, range(count), files) as urls:
            trials.append(await engine.trial(urls, args.seconds or 120))
        print(json.dumps(trials[-1]), flush=True)
        if trials[-1]["keeps_up"]:
            most = count
        else:
            too_many = count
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
            # A client sends the requests of the job that it was made for.
            asker._job = job = job_of(given).with_model(runner.model)
            engine = Engine(runner.model, asker, job, LiveOptions(splitting_of(given)))
            await engine.rate_on(files)
            row = await most_cameras(args, engine, files, port, scratch / "files")
            result["settings"].append({"scene": scene, "tokens": tokens} | row)
            # At once, so that a run that is cut short keeps what it has.
            setup.report(result, args.output)
    return result
