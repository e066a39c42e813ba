# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Decode a video from its start, for a file whose packets cannot be planned.

One pass finds the frames that exist, and a second takes the sampled ones.
"""

from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from math import nan
from typing import Any

import av
import numpy as np

from vllm.logger import init_logger
from vllm.multimodal.loading.stages import note_packets
from vllm.multimodal.loading.waits import stop_if_cancelled
from vllm.multimodal.prepare.cpu_fit import CpuFitter
from vllm.multimodal.sources.byte_source import Content
from vllm.multimodal.video_decoders.containers.describe import format_of

from ..base import check_frame_pixel_limit
from ..containers.opening import decoder_options, demux, open_video
from ..errors import InvalidVideoError
from ..job import Sampler
from ..limits import check_decode_work, check_packet_count
from ..planning.display_order import sorted_between_splices
from ..planning.timeline import Timeline
from ..result import DecodedVideo
from .threads import cpu_threads

logger = init_logger(__name__)


class _Video:
    def __init__(self, data: Content) -> None:
        self._data = data
        self.packets = self.hidden = 0
        self.has_fields = False
        with open_video(data) as stream:
            self.format = format_of(stream, data)
            for packet in demux(stream):
                self.packets += 1
                self.hidden += packet.is_discard
                check_packet_count(self.packets)
        self._check_size(self.format.width, self.format.height)

    def _check_size(self, width: int, height: int) -> None:
        check_frame_pixel_limit(width, height)
        check_decode_work(2 * self.packets, width, height, len(self._data))

    def _frames(self, stream: Any) -> Iterator[av.VideoFrame]:
        context = stream.codec_context
        context.options = decoder_options()
        # With threads, what damaged packets give can differ from pass to pass.
        context.thread_count = 1
        for packet in chain(demux(stream), [None]):
            stop_if_cancelled()
            frames = []
            with suppress(av.FFmpegError):
                frames = context.decode(packet)
            self._check_size(context.width, context.height)
            yield from frames

    def survey(self) -> tuple[Timeline, list[int]]:
        """The timeline and the keyframes."""
        stamps: list[float] = []
        keyframes, last_duration = [], 0
        with open_video(self._data) as stream:
            for frame in self._frames(stream):
                if frame.key_frame:
                    keyframes.append(len(stamps))
                stamps.append(nan if frame.pts is None else frame.pts)
                last_duration = frame.duration
                self.has_fields |= frame.interlaced_frame
            if not stamps:
                raise InvalidVideoError("no frame of it can be decoded")
            in_order = sorted_between_splices(np.array(stamps), keyframes)
            return Timeline.of(stream, in_order, last_duration), keyframes

    def pictures(self, wanted: set[int]) -> Iterator[tuple[int, av.VideoFrame]]:
        with open_video(self._data) as stream:
            for number, frame in enumerate(self._frames(stream)):
                if number in wanted:
                    yield number, frame
                if number == max(wanted):
                    return
        raise InvalidVideoError("it decodes differently each time")


def decode_sequentially(data: Content, sampler: Sampler) -> DecodedVideo:
    video = _Video(data)
    pool = cpu_threads(2 * video.packets * video.format.width * video.format.height)
    ((timeline, keyframes),) = pool.run(lambda v, _: v.survey(), [video])
    shown = video.packets - video.hidden
    # A frame of two fields may come in two packets.
    if len(timeline.times) < shown // (2 if video.has_fields else 1):
        logger.warning(
            "Only %d of a video's %d packets gave a frame. It may be damaged.",
            len(timeline.times),
            shown,
        )
    sample = sampler(timeline, keyframes)
    output = sample.reserve(video.format)
    frames = np.empty((len(sample.frames), output.height, output.width, 3), np.uint8)

    def take(rows: dict[int, list[int]], threads: int) -> None:
        fitter = CpuFitter(video.format, output, frames)
        for number, picture in video.pictures(set(rows)):
            fitter.fit(picture, rows[number])

    pool.run(take, [sample.rows])
    note_packets(video.packets, video.packets, sample.context)
    return sample.result(frames, "pyav")
