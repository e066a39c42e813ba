#!/usr/bin/env python3
# SPDX-License-Identifier: Apache-2.0
"""Measure how fast NVDEC alone decodes the packets that the fleet's plans need.

Files are indexed and decoders built beforehand, and no picture is read. With twice
as many threads as engines, no engine waits for the CPU.
"""

import argparse
import json
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from vllm.benchmarks.media_fleet import generate_fleet, shuffled
from vllm.multimodal.gpu.nvdec_card import count_engines
from vllm.multimodal.shots.small_frames import jobs_for_every_frame
from vllm.multimodal.video import VideoBackend, VideoTargetMetadata
from vllm.multimodal.video_decoders.job import Job, make_sampler
from vllm.multimodal.video_decoders.nvdec.capacity import Capacity
from vllm.multimodal.video_decoders.nvdec.clip import payloads_of
from vllm.multimodal.video_decoders.nvdec.driver.decoder import NvDecoder
from vllm.multimodal.video_decoders.nvdec.driver.parser import read_sequence
from vllm.multimodal.video_decoders.planning.index import build_index

CLIPS = Path(__file__).resolve().parents[2] / ".build/clips"


class Planned:
    def __init__(self, clip: Path, frames: int = 16) -> None:
        sampler = make_sampler(VideoBackend, VideoTargetMetadata(frames, -1, 300), {})
        index = build_index(clip.read_bytes())
        jobs = (
            [Job(index, sampler)] if frames > 0 else list(jobs_for_every_frame(index))
        )
        self.format, self.packets = index.format, sum(job.work for job in jobs)
        self.runs = [list(payloads_of(job, run)) for job in jobs for run in job.runs]
        self.need = read_sequence(self.format.codec, self.runs[0][0][1]).need
        self.kind = (self.need.codec, self.need.bit_depth)


def largest(clips: list[Planned]) -> Capacity:
    names = ("width", "height", "surfaces")
    most: dict[str, Any] = {n: max(getattr(c.need, n) for c in clips) for n in names}
    return replace(clips[0].need, **most)


def build_decoders(clips: list[Planned]) -> dict[Any, NvDecoder]:
    """One thread's: a decoder for each kind, as large as its clips need."""
    decoders = {}
    for kind, example in {clip.kind: clip for clip in clips}.items():
        capacity = largest([clip for clip in clips if clip.kind == kind])
        decoders[kind] = NvDecoder(example.format, torch.cuda.Stream(), capacity)
        deque(decoders[kind].pictures(example.runs[0][:1], []), 0)
    return decoders


def rate(clips: list[Planned], threads: list[dict[Any, NvDecoder]]) -> float:
    runs = iter([(clip.kind, run) for clip in clips for run in clip.runs])

    def work(decoders: dict[Any, NvDecoder]) -> None:
        for kind, run in runs:
            deque(decoders[kind].pictures(run, []), 0)

    with ThreadPoolExecutor(len(threads)) as pool:
        start = time.perf_counter()
        list(pool.map(work, threads))
        return len(clips) / (time.perf_counter() - start)


def limit(files: list[Path], frames: int, count: int) -> float:
    """Files a second, over `count` of them, with two decoders for each engine.

    It is the better of two passes, as whatever disturbs one can only slow it.
    """
    planned = {file: Planned(file, frames) for file in files}
    clips = [planned[file] for file in shuffled(files, max(count, len(files)))]
    threads = [build_decoders(clips) for _ in range(2 * count_engines())]
    return max(rate(clips, threads) for _ in range(2))


def frames_limit(files: list[Path]) -> float:
    """Frames a second, if every frame of each file is decoded."""
    clips = [Planned(file, -1) for file in files]
    threads = [build_decoders(clips) for _ in range(2 * count_engines())]
    return rate(clips, threads) * sum(clip.packets for clip in clips) / len(clips)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, required=True, help="JSON")
    parser.add_argument("--clip-dir", type=Path, default=CLIPS)
    parser.add_argument("--rounds", type=int, default=6, help="over the whole fleet")
    args = parser.parse_args()
    planned = {clip: Planned(clip) for clip in generate_fleet(args.clip_dir)}
    order = shuffled(list(planned), args.rounds * len(planned))
    clips, engines = [planned[path] for path in order], count_engines()
    threads = [build_decoders(clips) for _ in range(2 * engines)]
    result = {
        "gpu": torch.cuda.get_device_name(),
        "engines": engines,
        "packets_per_clip": sum(c.packets for c in planned.values()) // len(planned),
        "clips_per_s_by_threads": {
            count: round(rate(clips, threads[:count]), 1)
            for count in (engines, 2 * engines)
        },
    }
    args.output.write_text(json.dumps(result, indent=1) + "\n")
    print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
