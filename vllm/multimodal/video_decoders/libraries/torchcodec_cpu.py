# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""torchcodec's pictures on the CPU, held to the index."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from vllm.multimodal.loading.fallbacks import BackendRefusal
from vllm.multimodal.loading.stages import note_packets, stage
from vllm.multimodal.loading.waits import stop_if_cancelled
from vllm.multimodal.prepare.cpu_fit import stretched
from vllm.multimodal.prepare.stream_format import Orientation

from ..job import Sampler
from ..limits import check_decode_work
from ..planning.index import VideoIndex
from ..planning.plan import plan_runs
from ..result import DecodedVideo
from .checks import check_library_can_show

# torchcodec seeks by timestamp, which is exact only in containers with an index.
_SEEKABLE_CONTAINERS = ("mov", "matroska")
_ROTATIONS = (
    Orientation(),
    Orientation(transpose=True, flip_x=True),
    Orientation(flip_x=True, flip_y=True),
    Orientation(transpose=True, flip_y=True),
)


def _check_format(index: VideoIndex) -> None:
    format_ = index.format
    if format_.container not in _SEEKABLE_CONTAINERS:
        raise BackendRefusal(f"container {format_.container}")
    if not index.is_ordered:
        raise BackendRefusal("a stream without display times")
    if index.has_false_keyframes:
        raise BackendRefusal("keyframes that decoding cannot start from")
    if format_.orientation not in _ROTATIONS:
        raise BackendRefusal("a mirrored picture")
    check_library_can_show(index)
    if format_.window[2:] != (format_.width, format_.height):
        raise BackendRefusal("a crop in the container")
    # It reads the range from the pixel format's name alone.
    if format_.color_range == 2 and format_.pix_fmt.startswith("yuv4"):
        raise BackendRefusal(f"full-range {format_.pix_fmt}")


def _check_decoder(decoder: Any, index: VideoIndex) -> None:
    if decoder.stream_index != index.format.stream_index:
        raise BackendRefusal("a file in which it prefers another video stream")
    if len(decoder) != len(index.timeline.times):
        raise BackendRefusal("a stream whose frames it miscounts")
    clockwise_turns = -round((decoder.metadata.rotation or 0) / 90) % 4
    if _ROTATIONS[clockwise_turns] != index.format.orientation:
        raise BackendRefusal("a picture that it turns another way")


def decode_torchcodec_cpu(
    index: VideoIndex, sampler: Sampler, make_decoder: Callable[[bytes], Any]
) -> DecodedVideo:
    _check_format(index)
    format_, times = index.format, index.timeline.times
    sample = sampler(index.timeline, index.keyframes)
    # It decodes every packet of the groups that a plan would touch.
    runs = plan_runs(index, sample.rows)
    work = sum(run.packets[-1] - run.packets[0] + 1 for run in runs)
    check_decode_work(work, format_.width, format_.height, len(index.data))
    output = sample.reserve(format_)
    frames = np.empty((len(sample.frames), output.height, output.width, 3), np.uint8)
    try:
        decoder = make_decoder(bytes(index.data))
        _check_decoder(decoder, index)
        for number, rows in sorted(sample.rows.items()):
            stop_if_cancelled(sample.context)
            frame = decoder.get_frame_at(number)
            if frame.data.shape[:2] != format_.turned_size:
                raise BackendRefusal("a picture of another size than its header's")
            seconds = frame.pts_seconds - index.timeline.start
            if abs(seconds - times[number]) > 1e-3:
                raise BackendRefusal("a stream in which it seeks to other frames")
            with stage("fit"):
                frames[rows] = output.resize(stretched(frame.data.numpy(), format_))
    except (IndexError, RuntimeError, ValueError):
        raise BackendRefusal(f"some frames of codec {format_.codec}") from None
    note_packets(min(work, len(index.flags)), len(index.flags), sample.context)
    return sample.result(torch.from_numpy(frames), "torchcodec")
