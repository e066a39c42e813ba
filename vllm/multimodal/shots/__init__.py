# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Find the cuts in a video, on NVDEC where there is one."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import torch

from vllm.logger import init_logger
from vllm.utils.torch_utils import available_cpu_count

from ..gpu.decoder_memory import slot_bytes
from ..gpu.device import decode_device
from ..gpu.nvdec_card import count_engines, may_have_nvdec
from ..loading.fallbacks import BackendRefusal
from ..sources.byte_source import Content
from ..video_decoders.cpu.every_frame import EveryFrame
from ..video_decoders.errors import IndexMismatchError
from ..video_decoders.nvdec.pool import DecoderPool
from ..video_decoders.planning.index import VideoIndex, try_index
from ..video_decoders.planning.timeline import Timeline
from .cuts import find_cuts
from .small_frames import SmallFrames as SmallFrames
from .small_frames import (
    check_nvdec_takes,
    cpu_reader,
    frames_from_start,
    gpu_reader,
    planned_frames,
)

logger = init_logger(__name__)


@dataclass(frozen=True)
class Shots:
    cuts: list[int]
    """The first frame of each shot but the first."""
    timeline: Timeline
    backend: str

    @property
    def times(self) -> list[float]:
        """When each cut is, in seconds from the first frame."""
        return self.timeline.times[self.cuts].tolist()


def _usual_fps(timeline: Timeline) -> float:
    """The rate while pictures move. Long stills would lower the mean."""
    step = float(np.median(np.diff(timeline.times))) if len(timeline.times) > 1 else 0
    return 1 / step if step > 0 else timeline.fps


def shot_decoders(count: int | None = None, most: int | None = None) -> DecoderPool:
    """Room for NVDEC's decoders, which are built on first use and last as it does.

    There is memory for `count` decoders of 4K, by default one for each engine, but for
    no more than `most`. Twice as many smaller ones run in it. Without a `count`, idle
    ones of another codec may fill the rest of `most`, or else half of the free memory.
    """
    wanted, each = count or 2, slot_bytes()
    with suppress(torch.OutOfMemoryError):
        wanted = count or max(2, count_engines())
    size = min(wanted, most or wanted)

    def spare_bytes() -> int:
        if most:
            return (most - size) * each
        return torch.accelerator.get_memory_info(decode_device())[0] // 2

    # A decoder waits for each picture, so an engine needs two to stay busy.
    return DecoderPool(size, each, 2 * size, int if count else spare_bytes)


def _by_plan(
    index: VideoIndex,
    frames: Iterable[SmallFrames],
    backend: str,
    on_the_way: Callable[[Shots], object],
) -> Shots:
    def shots(cuts: list[int]) -> Shots:
        return Shots(cuts, index.timeline, backend)

    fps = _usual_fps(index.timeline)
    return shots(find_cuts(frames, fps, lambda cuts: on_the_way(shots(cuts))))


def _frames_on_gpu(index: VideoIndex, pool: DecoderPool) -> Iterable[SmallFrames]:
    check_nvdec_takes(index)
    read = gpu_reader(index.format, decode_device(), pool)
    return planned_frames(index, read, 2 * pool.size)


def find_shots(
    data: Content,
    use_gpu: bool = True,
    decoders: int | None = None,
    kept: DecoderPool | None = None,
    tracks: tuple[str, ...] = (),
    on_the_way: Callable[[Shots], object] = lambda _: None,
) -> Shots:
    """Find the cuts, dissolves and fades of the video in `data`, from every frame.

    Each of NVDEC's decoders takes 70 to 100 ms to build. To build them only once, give
    the same `shot_decoders()` as `kept` to one call after another.

    In a long video, `on_the_way` gets the cuts so far now and then. They begin anew if
    a decoder has to hand over to another.

    Raises:
        ValueError: If it is not a video, or is over a limit.

    """
    index = try_index(data, tracks)
    if isinstance(index, VideoIndex):
        if use_gpu and may_have_nvdec():
            try:
                frames = _frames_on_gpu(index, kept or shot_decoders(decoders))
                return _by_plan(index, frames, "nvdec", on_the_way)
            except (
                BackendRefusal,
                IndexMismatchError,
                torch.OutOfMemoryError,
            ) as cause:
                logger.warning_once("Finding shots on the CPU, given %s.", str(cause))
        cores = decoders or available_cpu_count()
        read = cpu_reader(min(8, max(1, cores // max(1, len(index.keyframes)))))
        with suppress(IndexMismatchError):
            frames = planned_frames(index, read, cores)
            return _by_plan(index, frames, "pyav", on_the_way)
    video = EveryFrame(data, tracks)
    cuts = find_cuts(frames_from_start(video), video.stated_fps)
    return Shots(cuts, video.timeline, "pyav")
