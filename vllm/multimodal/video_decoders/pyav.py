# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The planned CPU decoder, on the FFmpeg that PyAV bundles."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any

import av
import numpy as np
import numpy.typing as npt

from vllm.logger import init_logger

from ..loading.context import current_context
from ..prepare.cpu_fit import CpuFitter
from ..sources.byte_source import Content
from ..sources.tracks import TrackError
from .base import VideoTargetMetadata, check_frame_pixel_limit, discard_sampled_frames
from .containers.describe import HAS_PYAV_19
from .containers.opening import decoder_options, is_animated_webp
from .cpu.sequential import decode_sequentially
from .cpu.threads import cpu_threads
from .cpu.webp import decode_webp
from .errors import IndexMismatchError
from .job import Job, Sampler, make_sampler
from .limits import check_decode_work
from .outlines.outline import Outline
from .outlines.shared_index import index_of, scanned_index
from .planning.index import VideoIndex
from .planning.plan import Run
from .result import DecodedVideo

logger = init_logger(__name__)


def decode_pyav(
    loader_cls: Any,
    data: Content,
    target: VideoTargetMetadata,
    sampling_kwargs: dict[str, Any],
    *,
    keyframe_sampling: str | None = None,
) -> DecodedVideo:
    sampler = make_sampler(loader_cls, target, sampling_kwargs, keyframe_sampling)
    return decode_on_cpu(data, sampler)


def decode_on_cpu(
    data: Content,
    sampler: Sampler,
    index: VideoIndex | IndexMismatchError | None = None,
) -> DecodedVideo:
    """Decode by plan, or from the start if the file does not bear its index out."""
    discard_sampled_frames()
    tracks = current_context().tracks
    if is_animated_webp(data):
        if tracks:
            raise TrackError("An animated WebP has no tracks to choose from.")
        return cpu_threads().run(lambda d, _: decode_webp(bytes(d), sampler), [data])[0]
    index = index or index_of(data)
    if isinstance(index, Outline):
        with suppress(IndexMismatchError):
            return _decode_groups(index, sampler)
        discard_sampled_frames()
        index = scanned_index(index)
    try:
        if isinstance(index, VideoIndex):
            job = Job(index, sampler)
            frames = np.empty(job.shape, np.uint8)
            threads = cpu_threads(job.pixels, not isinstance(data, bytes))
            threads.run(partial(_decode_run, job, frames), job.runs)
            return job.result(frames, "pyav")
        cause = str(index)
    except IndexMismatchError as mismatch:
        cause = str(mismatch)
    logger.info_once("Decoding a video from its start, as %s.", cause)
    discard_sampled_frames()
    return decode_sequentially(data, sampler, tracks)


def _decode_groups(outline: Outline, sampler: Sampler) -> DecodedVideo:
    """A few groups that fail to decode give way to their neighbours, once."""
    job = Job(outline, sampler)
    frames, pool = np.empty(job.shape, np.uint8), cpu_threads(is_in_parts=True)

    def attempt(run: Run, threads: int) -> list[int]:
        with suppress(IndexMismatchError):
            _decode_run(job, frames, run, threads, is_strict=True)
            return []
        return list(run.wanted.values())

    if failures := list(filter(None, pool.run(attempt, job.runs))):
        if 2 * len(failures) > len(job.runs):
            raise IndexMismatchError("most of its groups cannot be decoded")
        discard_sampled_frames()
        done, job = job.rows, Job(outline, sampler, chain(*failures))
        runs = [
            run
            for run in job.runs
            if any(job.rows[n] != done.get(n) for n in run.wanted.values())
        ]
        pool.run(partial(_decode_run, job, frames, is_strict=True), runs)
    return job.result(frames, "pyav")


def create_decoder(index: VideoIndex, threads: int) -> Any:
    format_ = index.format
    context: Any = av.CodecContext.create(format_.decoder, "r")
    context.extradata = index.bitstream.extradata or None
    context.width, context.height = format_.width, format_.height
    context.pix_fmt = format_.pix_fmt
    context.reorder_depth = format_.reorder_depth
    context.codec_tag = format_.codec_tag
    context.bits_per_coded_sample = format_.bits_per_coded_sample
    # A picture takes these from the container if its own headers have none.
    context.colorspace = format_.colorspace
    context.color_range = format_.color_range
    if HAS_PYAV_19:
        context.chroma_sample_location = format_.chroma_location
    context.options = decoder_options()
    context.thread_type, context.thread_count = "AUTO", threads
    return context


def to_packet(payload: bytes) -> Any:
    # Unlike a packet over our bytes, this one has the padding that FFmpeg reads.
    packet: Any = av.Packet(len(payload))
    packet.update(payload)
    return packet


def _pictures(job: Job, run: Run, threads: int) -> Iterator[av.VideoFrame]:
    try:
        context = create_decoder(job.index, threads)
        for label, payload in job.payloads(run):
            packet = to_packet(payload)
            packet.pts = label
            packet.is_keyframe = label == run.labels[0]
            yield from context.decode(packet)
        yield from context.decode(None)
    except av.FFmpegError:
        raise IndexMismatchError("a packet cannot be decoded") from None


def _decode_run(
    job: Job,
    frames: npt.NDArray[np.uint8],
    run: Run,
    threads: int,
    is_strict: bool = False,
) -> None:
    """With `is_strict`, a picture in which FFmpeg concealed damage is a failure."""
    index = job.index
    # Unparsed packets were planned on the container's word, which may be false.
    doubts_entry = not index.bitstream.is_parsed and run.packets[0] > 0

    def checked() -> Iterator[tuple[int | None, av.VideoFrame]]:
        for frame in _pictures(job, run, threads):
            if (frame.width, frame.height) != (index.format.width, index.format.height):
                check_frame_pixel_limit(frame.width, frame.height)
                check_decode_work(job.work, frame.width, frame.height, len(index.data))
            if doubts_entry and frame.pts == run.labels[0] and not frame.key_frame:
                raise IndexMismatchError("its keyframes are marked wrongly")
            if frame.is_corrupt and (frame.pts or 0) >= run.expected[0]:
                if is_strict:
                    raise IndexMismatchError("a picture is damaged")
                later = (n for at, n in run.wanted.items() if at >= (frame.pts or 0))
                job.concealed.update(later)
            yield frame.pts, frame

    fitter = CpuFitter(index.format, job.output, frames)
    for number, picture in run.pick(checked()):
        fitter.fit(picture, job.rows[number])
