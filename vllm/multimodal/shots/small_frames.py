# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Every frame of a video, at a size that only a comparison needs.

A small frame is made of the decoder's own samples, with no conversion of colours, so
NVDEC and FFmpeg give the same bytes for it.
"""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from typing import Any

import av
import cv2
import numpy as np
import numpy.typing as npt
import regex as re
import torch

from ..gpu import cuvid
from ..gpu.streams import on_own_stream
from ..loading.fallbacks import BackendRefusal
from ..prepare.stream_format import StreamFormat
from ..video_decoders.base import check_frame_pixel_limit
from ..video_decoders.cpu.every_frame import EveryFrame
from ..video_decoders.errors import IndexMismatchError
from ..video_decoders.job import Job, Sample
from ..video_decoders.nvdec.backend import choose_decoder
from ..video_decoders.nvdec.checks import LAYOUTS, MPEG_CODECS, check_card, check_stream
from ..video_decoders.nvdec.clip import DecoderChoice, payloads_of
from ..video_decoders.nvdec.colours import with_picture_colours
from ..video_decoders.nvdec.driver import backend as driver
from ..video_decoders.nvdec.driver.decoder import BATCH_BYTES, NvDecoder
from ..video_decoders.nvdec.pool import DecoderPool, Slot
from ..video_decoders.planning.index import VideoIndex
from ..video_decoders.planning.plan import Run
from ..video_decoders.pyav import create_decoder, to_packet

SmallFrames = npt.NDArray[np.uint8]
"""By frame, plane (Y, U, V), row and column."""

RunReader = Callable[[Job, Run], Iterator[tuple[Any, SmallFrames]]]
"""Yields some of a run's frame numbers at a time, with those frames."""

_HEIGHT, _WIDTH = 18, 32
# Each value is the mean of this many samples down, and as many across.
_SAMPLES = 3
_BATCH = 128
_FRAMES_PER_JOB = 256
_PLANAR = re.compile(r"yuvj?4(?:20|22|44)p(?:(10|12)le)?")


def _grid(height: int, width: int) -> tuple[Any, Any]:
    """The rows and the columns of the luma samples that are read."""
    rows, columns = _HEIGHT * _SAMPLES, _WIDTH * _SAMPLES
    return (
        (2 * np.arange(rows) + 1) * height // (2 * rows),
        (2 * np.arange(columns) + 1) * width // (2 * columns),
    )


def _shrunk(samples: npt.NDArray[np.uint8]) -> SmallFrames:
    size = (_WIDTH, len(samples) * 3 * _HEIGHT)
    rows = samples.reshape(-1, _WIDTH * _SAMPLES)
    small = cv2.resize(rows, size, interpolation=cv2.INTER_AREA)
    return np.asarray(small, np.uint8).reshape(-1, 3, _HEIGHT, _WIDTH)


def _samples_of(frame: av.VideoFrame) -> npt.NDArray[np.uint8]:
    if not (planar := _PLANAR.fullmatch(frame.format.name)):
        return _samples_of(frame.reformat(format="yuv420p", threads=1))
    extra_bits = int(planar[1] or 8) - 8
    rows, columns = _grid(frame.height, frame.width)
    samples = np.empty((3, len(rows), len(columns)), np.uint8)
    for plane, into in zip(frame.planes, samples):
        values = np.frombuffer(plane, np.uint16 if extra_bits else np.uint8)  # type: ignore[call-overload]
        values = values.reshape(-1, plane.line_size // values.itemsize)
        values = values[rows >> (plane.height < frame.height)]
        into[:] = values[:, columns >> (plane.width < frame.width)] >> extra_bits
    return samples


def _in_batches(items: Iterator[Any]) -> Iterator[list[Any]]:
    while batch := list(islice(items, _BATCH)):
        yield batch


def cpu_reader(threads: int) -> RunReader:
    """`threads` is for each run."""

    def pictures(job: Job, run: Run) -> Iterator[tuple[int | None, av.VideoFrame]]:
        context = create_decoder(job.index, threads)
        for label, payload in job.payloads(run):
            packet = to_packet(payload)
            packet.pts, packet.is_keyframe = label, label == run.labels[0]
            yield from ((frame.pts, frame) for frame in context.decode(packet))
        yield from ((frame.pts, frame) for frame in context.decode(None))

    def read(job: Job, run: Run) -> Iterator[tuple[Any, SmallFrames]]:
        picked = ((n, _samples_of(frame)) for n, frame in run.pick(pictures(job, run)))
        try:
            for batch in _in_batches(picked):
                numbers, samples = zip(*batch)
                yield numbers, _shrunk(np.stack(samples))
        except av.FFmpegError:
            raise IndexMismatchError("a packet cannot be decoded") from None

    return read


def check_nvdec_takes(index: VideoIndex) -> None:
    """Raise `BackendRefusal` unless this GPU would give FFmpeg's very samples."""
    if index.format.codec in MPEG_CODECS:
        raise BackendRefusal(f"codec {index.format.codec}")
    check_stream(index)
    check_card(index.format, None)
    with_picture_colours(index)


@contextmanager
def _borrowed(pool: DecoderPool, choice: DecoderChoice) -> Iterator[Slot]:
    num_bytes = min(choice.num_bytes + BATCH_BYTES, pool.slot_bytes)
    slot = pool.borrow(choice.need, num_bytes)
    if slot.decoder is None:
        # No engine shares the GPU yet, so even a decoder that outgrows a slot is kept.
        slot.key, slot.num_bytes = choice.key, num_bytes
    try:
        pool.trim(is_building=slot.decoder is None)
        yield slot
    except BaseException:
        slot.clear()
        raise
    finally:
        pool.give_back(slot)


_choose_decoder = partial(
    choose_decoder,
    replace(driver.DRIVER, choose=partial(driver.choose, is_one_of_many=True)),
)


def gpu_reader(
    format_: StreamFormat,
    device: torch.device,
    pool: DecoderPool,
    choose: Callable[[Job, DecoderPool], DecoderChoice] = _choose_decoder,
    build: Callable[[StreamFormat, Any, Any], NvDecoder] = NvDecoder,
) -> RunReader:
    """Each run borrows a decoder. One kernel picks the samples of several pictures."""
    rows, columns = _grid(format_.height, format_.width)
    height, width = (n + n % 2 for n in (format_.height, format_.width))
    if LAYOUTS[format_.pix_fmt][0] == cuvid.CHROMA_444:
        shape = (height * 3, width)
        rows, columns = [rows, rows + height, rows + 2 * height], [columns] * 3
    else:
        shape = (height * 3 // 2, width)
        rows = [rows, rows // 2 + height, rows // 2 + height]
        columns = [columns, columns & ~1, columns | 1]
    with on_own_stream(device):
        places = (
            torch.from_numpy(np.stack(rows)[:, :, None]).to(device),
            torch.from_numpy(np.stack(columns)[:, None, :]).to(device),
        )

    def samples_of(surfaces: torch.Tensor) -> torch.Tensor:
        if surfaces.shape[1:] != shape:
            raise BackendRefusal("a picture of another size than its header's")
        return surfaces[:, places[0], places[1]]

    def read_with(
        decoder: NvDecoder, job: Job, run: Run
    ) -> Iterator[tuple[Any, SmallFrames]]:
        sampled = run.pick(decoder.reduced(payloads_of(job, run), samples_of))
        for batch in _in_batches(sampled):
            numbers, picked = zip(*batch)
            samples = torch.stack(picked).cpu().numpy()
            # Samples deeper than 8 bits fill the top of 16.
            top_bits = samples >> 8 * (samples.itemsize - 1)
            yield numbers, _shrunk(top_bits.astype(np.uint8))

    def read(job: Job, run: Run) -> Iterator[tuple[Any, SmallFrames]]:
        with _borrowed(pool, choose(job, pool)) as slot:
            if device.type != "cpu":
                slot.stream = slot.stream or torch.cuda.Stream(device)
            with on_own_stream(device, slot.stream):
                slot.decoder = slot.decoder or build(format_, slot.stream, slot.key)
                yield from read_with(slot.decoder, job, run)

    return read


def jobs_for_every_frame(index: VideoIndex) -> Iterator[Job]:
    timeline = index.timeline
    total = len(timeline.times)
    # Without extents, each job has to go through the file to find its packets.
    least = _FRAMES_PER_JOB if index.extents is not None else total // 4
    start = 0
    for end in (*index.keyframes, total):
        if end > start and (end - start >= least or end == total):
            sample = Sample(timeline.source, list(range(start, end)), timeline)
            yield Job(index, lambda *_: sample)  # noqa: B023
            start = end


def planned_frames(
    index: VideoIndex, read: RunReader, decoders: int
) -> Iterator[SmallFrames]:
    """The frames in order, with up to `decoders` runs being decoded at a time."""
    ahead: deque[tuple[Job, list[Future[list[tuple[Any, SmallFrames]]]]]] = deque()

    def oldest() -> SmallFrames:
        job, runs = ahead.popleft()
        frames = np.empty((len(job.sample.frames), 3, _HEIGHT, _WIDTH), np.uint8)
        for numbers, some in chain.from_iterable(run.result() for run in runs):
            # A sound frame also fills the rows of the damaged ones near it.
            for number, frame in zip(numbers, some):
                frames[job.rows[number]] = frame
        return frames

    pool = ThreadPoolExecutor(decoders, "small-frames")
    try:
        for job in jobs_for_every_frame(index):
            runs = [pool.submit(list, read(job, run)) for run in job.runs]
            ahead.append((job, runs))
            while sum(len(runs) for _, runs in ahead) - len(ahead[0][1]) > 2 * decoders:
                yield oldest()
        while ahead:
            yield oldest()
    finally:
        pool.shutdown(cancel_futures=True)


def frames_from_start(video: EveryFrame) -> Iterator[SmallFrames]:
    """For a file that cannot be planned."""
    samples = (_samples_of(frame) for _, frame in video.read(check_frame_pixel_limit))
    return (_shrunk(np.stack(batch)) for batch in _in_batches(samples))
