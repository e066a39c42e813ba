# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""`backend: deepstream`: the index plans, and DeepStream decodes.

The library takes a frame's number to be its place in the decoder's output. That is
certain only for a bare stream in which every packet gives one picture, so it gets
the plan's runs and never the file.
"""

import math
import os
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from typing import Any

import numpy as np
import numpy.typing as npt

from vllm.multimodal import gpu_ipc_memory
from vllm.multimodal.loading.fallbacks import BackendRefusal, FallbackReason
from vllm.multimodal.loading.stages import stage
from vllm.multimodal.prepare.colour_tags import FULL_RANGE, LUMA_WEIGHTS, UNTAGGED
from vllm.multimodal.prepare.cpu_fit import as_shown

from ..base import VideoTargetMetadata
from ..bitstreams.base import CLOSED_ENTRY
from ..errors import IndexMismatchError
from ..fallback import decode_or_fall_back
from ..job import Job, make_sampler
from ..nvdec.checks import check_card, check_format
from ..nvdec.colours import with_picture_colours
from ..planning.index import VideoIndex
from ..planning.plan import Run
from ..result import DecodedVideo

# Those that can be written as a bare stream that GStreamer recognises.
_CODECS = ("h264", "hevc")
# What the engine reserves each worker's memory for.
_MAX_PIXELS = 3840 * 2160
# It takes the colour matrix from the primaries. For others, its choice is not known.
_MATRIX_BY_PRIMARIES = {1: 1} | dict.fromkeys((None, UNTAGGED, 5, 6), UNTAGGED)


def _has_right_colours(index: VideoIndex) -> bool:
    """It sees the stream's own tags, and not the container's."""
    header, format_ = index.header, index.format
    assert header is not None
    if (matrix := _MATRIX_BY_PRIMARIES.get(header.primaries)) is None:
        return False
    is_full = header.color_range == FULL_RANGE
    is_same_matrix = LUMA_WEIGHTS[matrix] == LUMA_WEIGHTS[format_.colorspace]
    return is_same_matrix and is_full == (format_.color_range == FULL_RANGE)


def _checked(index: VideoIndex) -> VideoIndex:
    format_ = index.format
    if format_.codec not in _CODECS:
        raise BackendRefusal(f"codec {format_.codec}")
    check_format(index)
    index = with_picture_colours(index)
    # It garbles such pictures, and reports no error.
    if format_.pix_fmt.endswith("10le"):
        raise BackendRefusal(f"pixel format {format_.pix_fmt}")
    if format_.is_hdr:
        raise BackendRefusal("HDR video")
    if not _has_right_colours(index):
        raise BackendRefusal("colour tags that it misreads")
    if format_.width * format_.height > _MAX_PIXELS:
        raise BackendRefusal("a size over 4K", reason=FallbackReason.SIZE)
    check_card(format_, None)
    return index


def _streams(job: Job, most_frames: float) -> Iterator[list[Run]]:
    """Runs that can follow one another, as each call may rebuild a decoder."""
    joined: list[Run] = []
    for run in sorted(job.runs, key=lambda run: run.packets[0]):
        if len(run.expected) != len(run.packets):
            raise IndexMismatchError("some packets give no picture")
        if len(run.wanted) >= most_frames:
            raise BackendRefusal(
                "a size too large for --mm-ipc-gpu-memory-gb",
                reason=FallbackReason.SIZE,
            )
        is_closed = job.index.flags[run.packets[0]] & CLOSED_ENTRY
        frames = sum(len(each.wanted) for each in (*joined, run))
        if joined and (not is_closed or frames >= most_frames):
            yield joined
            joined = []
        joined.append(run)
    yield joined


def _decode(
    job: Job,
    runs: list[Run],
    frames: npt.NDArray[np.uint8],
    decode_indices: Callable[..., Any],
) -> None:
    format_ = job.index.format
    due = [run.wanted.get(label) for run in runs for label in run.expected]
    # The last picture arrives only if none before it was lost.
    places = [n for n, frame in enumerate(due[:-1]) if frame is not None]
    places.append(len(due) - 1)
    stream = b"".join(payload for run in runs for _, payload in job.payloads(run))
    # It keeps a decoder while this text stays the same, and with it the old colours.
    session = repr((format_.codec, *job.index.bitstream.formats))
    memory = gpu_ipc_memory.get_mm_gpu_ipc_pool()
    num_bytes = len(places) * format_.width * format_.height * 3
    with memory.acquire(num_bytes) if memory else nullcontext():
        try:
            pictures, _ = decode_indices(
                stream, places, job.sample.source, codec=session
            )
        except ValueError as error:
            raise BackendRefusal("a decoding error") from error
    if len(pictures) != len(places):
        raise IndexMismatchError("the decoder gave too few pictures")
    if pictures.shape[1:3] != (format_.height, format_.width):
        raise BackendRefusal("a picture of another size than its header's")
    with stage("fit"):
        for place, picture in zip(places, pictures):
            if (frame := due[place]) is not None:
                frames[job.rows[frame]] = job.output.resize(as_shown(picture, format_))


def decode_deepstream_indexed(
    loader_cls: Any,
    data: bytes,
    target: VideoTargetMetadata,
    sampling_kwargs: dict[str, Any],
    decode_indices: Callable[..., Any],
) -> DecodedVideo:
    sampler = make_sampler(loader_cls, target, sampling_kwargs)
    # Without this, under load, it copies some pictures before they are complete.
    os.environ.setdefault("DS_SYNC_COPY", "1")

    def decode(index: VideoIndex) -> DecodedVideo:
        job = Job(_checked(index), sampler)
        frames = np.empty(job.shape, np.uint8)
        memory = gpu_ipc_memory.get_mm_gpu_ipc_pool()
        frame_bytes = index.format.width * index.format.height * 3
        most_frames = memory.total_bytes // frame_bytes if memory else math.inf
        for runs in list(_streams(job, most_frames)):
            _decode(job, runs, frames, decode_indices)
        return job.result(frames, "deepstream")

    return decode_or_fall_back("deepstream", data, sampler, decode)
