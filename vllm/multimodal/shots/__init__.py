# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Find the cuts in a video, on NVDEC where there is one."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt
import torch
from numpy.lib.stride_tricks import sliding_window_view

from vllm.logger import init_logger
from vllm.utils.torch_utils import available_cpu_count

from ..gpu.decoder_memory import decoder_bytes
from ..gpu.device import decode_device
from ..gpu.nvdec_card import count_engines, may_have_nvdec
from ..loading.fallbacks import BackendRefusal
from ..sources.byte_source import Content
from ..video_decoders.cpu.every_frame import EveryFrame
from ..video_decoders.errors import IndexMismatchError
from ..video_decoders.nvdec.pool import DecoderPool
from ..video_decoders.planning.index import VideoIndex, try_index
from ..video_decoders.planning.timeline import Timeline
from .small_frames import (
    SmallFrames,
    check_nvdec_takes,
    cpu_reader,
    frames_from_start,
    gpu_reader,
    planned_frames,
)

logger = init_logger(__name__)

# A change is the mean difference of two frames, of 255, summed over Y, U and V.
_LEAST_CHANGE = 10.0
_TIMES_THE_USUAL = 1.75
_NEIGHBOURS = 4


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


def _changes(frames: SmallFrames, step: int) -> npt.NDArray[np.float32]:
    later, earlier = frames[step:], frames[:-step]
    difference = np.maximum(later, earlier) - np.minimum(later, earlier)
    return difference.sum((1, 2, 3), np.uint32) / np.float32(frames[0, 0].size)


def find_cuts(batches: Iterable[SmallFrames]) -> list[int]:
    """A cut is a change that is large, stands out from those around it, and lasts.

    Fast motion makes large changes that do not stand out. A flash does not last.
    """
    by_one, by_two, last = [], [], None
    for batch in batches:
        frames = np.concatenate([batch[[0, 0]] if last is None else last, batch])
        by_one.append(_changes(frames[1:], 1))
        by_two.append(_changes(frames, 2))
        last = frames[-2:]
    change, across = np.concatenate(by_one), np.concatenate(by_two)
    lasting = np.minimum.reduce([change, across, np.append(across[1:], np.inf)])
    around = sliding_window_view(np.pad(change, _NEIGHBOURS), 2 * _NEIGHBOURS + 1)
    # The largest may be another cut, and the small ones may be repeated frames.
    usual = np.sort(np.delete(around, _NEIGHBOURS, 1))[:, -2]
    is_cut = lasting >= np.maximum(_LEAST_CHANGE, _TIMES_THE_USUAL * usual)
    return np.flatnonzero(is_cut).tolist()


def shot_decoders(count: int | None = None) -> DecoderPool:
    """Room for NVDEC's decoders, which are built on first use and last as it does."""
    # A decoder waits for each picture, so a lone engine needs two to stay busy.
    with suppress(torch.OutOfMemoryError):
        count = count or max(2, count_engines())
    return DecoderPool(count or 2, decoder_bytes(3840, 2160))


def _on_gpu(index: VideoIndex, pool: DecoderPool) -> Shots:
    check_nvdec_takes(index)
    read = gpu_reader(index.format, decode_device(), pool)
    cuts = find_cuts(planned_frames(index, read, pool.size))
    return Shots(cuts, index.timeline, "nvdec")


def find_shots(
    data: Content,
    use_gpu: bool = True,
    decoders: int | None = None,
    kept: DecoderPool | None = None,
    tracks: tuple[str, ...] = (),
) -> Shots:
    """Decode every frame of the video in `data`. Fades and dissolves are not found.

    Each of NVDEC's decoders takes 70 to 100 ms to build. To build them only once, give
    the same `shot_decoders()` as `kept` to one call after another.

    Raises:
        ValueError: If it is not a video, or is over a limit.

    """
    index = try_index(data, tracks)
    if isinstance(index, VideoIndex):
        if use_gpu and may_have_nvdec():
            try:
                return _on_gpu(index, kept or shot_decoders(decoders))
            except (
                BackendRefusal,
                IndexMismatchError,
                torch.OutOfMemoryError,
            ) as cause:
                logger.warning_once("Finding shots on the CPU, given %s.", str(cause))
        cores = decoders or available_cpu_count()
        read = cpu_reader(min(8, max(1, cores // max(1, len(index.keyframes)))))
        with suppress(IndexMismatchError):
            cuts = find_cuts(planned_frames(index, read, cores))
            return Shots(cuts, index.timeline, "pyav")
    video = EveryFrame(data, tracks)
    return Shots(find_cuts(frames_from_start(video)), video.timeline, "pyav")
