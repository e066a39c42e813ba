# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Count the false skips and the misses of `--skip`, and the CPU time of measuring.

    python benchmarks/media/skipping_accuracy.py FOLDER FILE... --output result.json

FOLDER is what skipping_clips.py made of the files. The files themselves are judged in
windows. Frames are sampled and resized as for Qwen3-VL, and no model is needed.
"""

import argparse
import asyncio
import json
import time
from collections import defaultdict
from dataclasses import asdict
from pathlib import Path
from statistics import mean, median
from typing import Any

from skipping_clips import COPIES, KINDS, SECONDS

from vllm.entrypoints.caption.job.skips import DEFAULTS, DUPLICATE, Piece, Skips
from vllm.entrypoints.caption.skipping.originals import OriginalStore
from vllm.multimodal.loading.video_info import describe_video
from vllm.multimodal.media import MediaConnector
from vllm.multimodal.prepare.fit import FrameFit, offering_frame_fit
from vllm.multimodal.prepare.measuring import with_measures

SKIPS = Skips.of(DEFAULTS)


def fitted_size(_: int, height: int, width: int) -> tuple[int, int]:
    scale = min(1, (1024 * 576 / (height * width)) ** 0.5)
    return round(height * scale / 32) * 32, round(width * scale / 32) * 32


class Judge:
    def __init__(self, frames: int) -> None:
        options = {"video": {"backend": "pyav", "num_frames": frames}}
        self.connector = MediaConnector(options, allowed_local_media_path="/")
        self.verdicts = defaultdict[str, dict[str, list[str]]](
            lambda: defaultdict(list)
        )
        self.seconds = defaultdict[str, list[float]](list)

    def load(self, file: Path, part: str = "") -> tuple[Any, float, float]:
        began = time.process_time()
        with offering_frame_fit(lambda: FrameFit(fitted_size, "bicubic")):
            video = self.connector.fetch_video(file.absolute().as_uri() + part).media
        loaded = time.process_time()
        info = describe_video(with_measures(video)[1])
        return info, loaded - began, time.process_time() - loaded

    async def judge(
        self, kind: str, file: Path, store: OriginalStore, part: str = ""
    ) -> None:
        info, loading, measuring = self.load(file, part)
        if part:
            self.seconds["load"].append(loading)
            self.seconds["measure"].append(measuring)
        name, measures = file.stem + part, info.measures
        verdict = (SKIPS.worthless([asdict(measures)]) or {}).get("skipped", "kept")
        # A frozen clip stays an original here, so that a speck must tell it apart.
        piece = Piece(f"{kind}/{name}", info.duration, measures.fingerprint)
        if (match := await store.claim(piece)) and verdict != "black":
            is_right = kind in COPIES and match.original == f"original/{name}"
            verdict = DUPLICATE if is_right else f"taken for {match.original}"
        await store.settle(piece.id, kind not in COPIES)
        self.verdicts[kind][verdict].append(name)


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("--frames", type=int, default=16)
    parser.add_argument("--output", type=Path, required=True)
    args = parser.parse_args()
    judge = Judge(args.frames)
    windows, made = (OriginalStore(DEFAULTS[DUPLICATE]) for _ in range(2))
    for file in args.files:
        duration = judge.load(file)[0].duration
        for start in range(0, max(1, int(duration - 1)), SECONDS):
            await judge.judge("window", file, windows, f"#t={start},{start + SECONDS}")
        for kind in [*KINDS, *COPIES]:
            await judge.judge(kind, args.folder / kind / f"{file.stem}.mkv", made)
    cpu_ms = {
        f"{name}_{summary.__name__}": round(1000 * summary(seconds), 1)
        for name, seconds in judge.seconds.items()
        for summary in (mean, median)
    }
    result = {"frames": args.frames, "cpu_ms": cpu_ms, "verdicts": judge.verdicts}
    args.output.write_text(json.dumps(result) + "\n")
    print(cpu_ms)
    for kind, verdicts in judge.verdicts.items():
        print(kind, {why: len(x) if len(x) > 5 else x for why, x in verdicts.items()})


if __name__ == "__main__":
    asyncio.run(main())
