# SPDX-License-Identifier: Apache-2.0
"""How many frames `drop_unchanged` keeps of each file, and its CPU time on one core.

Frames are 16 of 1024x576 and go in pairs, as Qwen3-VL's do in the job of captions.
"""

import argparse
import json
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from vllm.multimodal.loading.video_info import describe_video
from vllm.multimodal.media import ImageMediaIO, VideoMediaIO
from vllm.multimodal.prepare.fit import FrameFit, offering_frame_fit
from vllm.multimodal.prepare.unchanged_frames import DEFAULT_THRESHOLD, FrameDropper

FIT = FrameFit(lambda *_: (576, 1024), "bicubic")


def timed(work: Callable[[], Any], repeats: int) -> tuple[Any, float]:
    """Its result, and the median of its CPU milliseconds."""
    times = []
    for _ in range(repeats):
        start = time.process_time()
        result = work()
        times.append((time.process_time() - start) * 1e3)
    return result, round(statistics.median(times), 1)


def measure(path: Path, dropper: FrameDropper) -> dict[str, Any]:
    with offering_frame_fit(lambda: FIT):
        loader = VideoMediaIO(ImageMediaIO(), 16, backend="pyav")
    data = path.read_bytes()
    video, load_ms = timed(lambda: loader.load_bytes(data).media, 1)
    (kept, metadata), drop_ms = timed(lambda: dropper.drop(video), 5)
    seconds = describe_video(metadata).timestamps or []
    return {
        "size": list(kept.shape[1:3]),
        "frames": len(video[0]),
        "kept": len(kept),
        "kept_seconds": [round(t, 1) for t in seconds],
        "load_cpu_ms": load_ms,
        "drop_cpu_ms": drop_ms,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--threshold", type=float, default=DEFAULT_THRESHOLD)
    args = parser.parse_args()
    torch.set_num_threads(1)
    dropper = FrameDropper(args.threshold, group=2)
    measure(args.files[0], dropper)  # It pays for the imports.
    for path in args.files:
        row = {"set": path.parent.name, "file": path.name}
        print(json.dumps(row | measure(path, dropper)), flush=True)


if __name__ == "__main__":
    main()
