# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Decode every frame of a video in turn, for a file that cannot be planned."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain
from math import nan
from typing import Any

import av
import numpy as np

from vllm.multimodal.loading.waits import stop_if_cancelled
from vllm.multimodal.prepare.stream_format import StreamFormat
from vllm.multimodal.sources.byte_source import Content, Range
from vllm.multimodal.sources.clock import RESTARTING_FORMATS, restamped
from vllm.multimodal.sources.demuxing import demux

from ..containers.describe import format_of
from ..containers.joined import VideoFile
from ..containers.opening import decoder_options
from ..errors import InvalidVideoError
from ..limits import check_packet_count
from ..planning.display_order import sorted_between_splices
from ..planning.findings import Findings
from ..planning.timeline import Timeline


class EveryFrame:
    """Each part of a joined file gets a decoder of its own."""

    timeline: Timeline
    """Known once all frames have been read, as `keyframes` is."""

    def __init__(self, data: Content, tracks: tuple[str, ...] = ()) -> None:
        self._file = file = VideoFile(data, tracks)
        with file.open(file.extents[0], True) as (part, stream):
            self.format = format_of(stream, part)
            self._tick = float(stream.time_base or 1)
            self.stated_fps = float(stream.guessed_rate or 25)
            self.packets = 0
            for _ in demux(stream) if file.clock is None else ():
                self.packets += 1
                check_packet_count(self.packets)
        if self.format.container in RESTARTING_FORMATS:
            file.read_clock()
        if file.clock:
            self.packets = sum(len(part.video) for part in file.clock.parts)
            check_packet_count(self.packets)

    def _decode(
        self, stream: Any, extent: Range, check_size: Callable[[int, int], None]
    ) -> Iterator[av.VideoFrame]:
        context, shifts = stream.codec_context, self._file.shifts(extent)
        context.options = decoder_options()
        # With threads, what damaged packets give can differ from pass to pass.
        context.thread_count = 1
        packets = demux(stream) if shifts is None else restamped(stream, shifts)
        scale, has_begun = float(stream.time_base or 1) / self._tick, False
        for packet in chain(packets, [None]):
            stop_if_cancelled()
            # A capture may begin between keyframes, and that is no damage.
            has_begun |= packet is not None and packet.is_keyframe
            try:
                frames = context.decode(packet)
            except av.FFmpegError:
                frames = []
                self._damaged += [len(self._stamps)] * has_begun
            check_size(context.width, context.height)
            for frame in frames:
                self._damaged += [len(self._stamps)] * frame.is_corrupt
                self.keyframes += [len(self._stamps)] * frame.key_frame
                self._stamps.append(nan if frame.pts is None else frame.pts * scale)
                self._last_duration = round(frame.duration * scale)
                yield frame

    def read(
        self, check_size: Callable[[int, int], None]
    ) -> Iterator[tuple[StreamFormat, av.VideoFrame]]:
        """Each frame with its part's format. `check_size` takes width and height."""
        self._stamps, self._damaged = list[float](), list[int]()
        self.keyframes, file = list[int](), self._file
        for extent in file.extents:
            try:
                with file.open(extent, True) as (part, stream):
                    format_ = format_of(stream, part)
                    for frame in self._decode(stream, extent, check_size):
                        yield format_, frame
            except InvalidVideoError:
                self._damaged.append(len(self._stamps))
        if not self._stamps:
            raise InvalidVideoError("no frame of it can be decoded")
        stamps = sorted_between_splices(np.array(self._stamps), self.keyframes)
        with file.open(file.extents[0], True) as (_, stream):
            timeline = Timeline.of(stream, stamps, self._last_duration)
            is_cut = file.is_cut(stream, timeline.start, timeline.source.duration)
            findings = Findings.of(stream, file.tracks, self.format, timeline.fps)
            findings = replace(findings, is_cut=is_cut)
        damaged = timeline.times.take(np.array(self._damaged, int), mode="clip")
        findings, container = findings.with_damage(damaged), self.format.container
        self.timeline = timeline.with_findings(findings, container, file.splices)
