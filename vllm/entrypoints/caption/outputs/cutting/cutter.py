# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Cut clips out of recordings, each of which is indexed once."""

from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TypeVar

import numpy as np

from vllm.multimodal.audio_decoders.pyav import open_audio
from vllm.multimodal.loading.context import current_context, using
from vllm.multimodal.loading.index_cache import IndexCache
from vllm.multimodal.sources.byte_source import ByteSource
from vllm.multimodal.video_decoders.base import check_frame_pixel_limit
from vllm.multimodal.video_decoders.cpu.every_frame import EveryFrame
from vllm.multimodal.video_decoders.errors import IndexMismatchError, InvalidVideoError
from vllm.multimodal.video_decoders.outlines.outline import Outline
from vllm.multimodal.video_decoders.outlines.partial_index import index_groups
from vllm.multimodal.video_decoders.outlines.shared_index import index_of, scanned_index
from vllm.multimodal.video_decoders.planning.index import VideoIndex
from vllm.multimodal.video_decoders.planning.timeline import Timeline
from vllm.utils.media_fragments import TimeRange
from vllm.utils.mem_constants import KiB_bytes

from .copied_frames import copied_frames, packets_to_copy
from .encoded_frames import encoded_frames, planned_pictures
from .mp4 import TrackMaker, write_mp4
from .sound import Soundtrack, copy_of, encoding_of
from .stretch import Stretch

_Fact = TypeVar("_Fact")


def _read_groups(outline: Outline, frames: range) -> VideoIndex:
    """The index of these frames' packets. Raises `IndexMismatchError`."""
    keyframes = np.array(outline.keyframes)
    inner = keyframes[(keyframes > frames.start) & (keyframes < frames.stop)]
    # A group is read up to its last wanted frame.
    edges = sorted({frames.start, *(inner - 1).tolist(), frames[-1]})
    with suppress(InvalidVideoError):
        index, found = index_groups(outline, edges, frames)
        if found == edges and index.frame_packets[frames].min() >= 0:
            return replace(index, has_false_keyframes=outline.has_false_keyframes)
    raise IndexMismatchError("a group is damaged")


def _decoded_timeline(source: ByteSource, tracks: tuple[str, ...]) -> Timeline:
    video = EveryFrame(source, tracks)
    deque(video.read(check_frame_pixel_limit), maxlen=0)
    return video.timeline


class Cutter:
    """Any number of threads may use it at once."""

    def __init__(self, threads: int = 1) -> None:
        """Each clip that is encoded may use so many `threads`."""
        self._threads, self._indexes = threads, IndexCache()

    def cut(
        self, source: ByteSource, tracks: tuple[str, ...], wanted: TimeRange, to: Path
    ) -> bool:
        """Write the frames that a server selects for `wanted`, and their sound.

        Returns whether the frames were copied.
        """
        with using(replace(current_context(), indexes=self._indexes, tracks=tracks)):
            index = index_of(source)
            if isinstance(index, Outline):
                with suppress(IndexMismatchError):
                    return self._by_index(source, tracks, index, wanted, to)
                index = scanned_index(index)
        if isinstance(index, VideoIndex):
            with suppress(IndexMismatchError):
                return self._by_index(source, tracks, index, wanted, to)
        return self._from_the_start(source, tracks, wanted, to)

    def _once(
        self,
        learn: Callable[[ByteSource, tuple[str, ...]], _Fact],
        source: ByteSource,
        tracks: tuple[str, ...],
    ) -> _Fact:
        def with_size() -> tuple[_Fact, int]:
            fact = learn(source, tracks)
            size = fact.times.nbytes if isinstance(fact, Timeline) else 0
            return fact, 16 * KiB_bytes + size

        if source.version is None:
            return learn(source, tracks)
        return self._indexes.get((source.version, tracks, learn), with_size)

    def _by_index(
        self,
        source: ByteSource,
        tracks: tuple[str, ...],
        index: VideoIndex,
        wanted: TimeRange,
        to: Path,
    ) -> bool:
        stretch = Stretch.of(index.timeline, wanted)
        if isinstance(index, Outline):
            index = _read_groups(index, stretch.frames)
        elif index.is_lost is not None and index.is_lost[stretch.frames].any():
            raise InvalidVideoError("some frames of this piece are damaged")
        if (packets := packets_to_copy(index, stretch.frames)) is not None:
            video = partial(copied_frames, index, packets, stretch)
        else:
            pictures = planned_pictures(index, stretch.frames, self._threads)
            video = partial(
                encoded_frames, pictures, index.format, stretch, self._threads
            )
        self._write(source, tracks, stretch, video, to)
        return packets is not None

    def _from_the_start(
        self, source: ByteSource, tracks: tuple[str, ...], wanted: TimeRange, to: Path
    ) -> bool:
        """For a file whose frames only a decoder can tell."""
        stretch = Stretch.of(self._once(_decoded_timeline, source, tracks), wanted)
        every = EveryFrame(source, tracks)
        pictures = (picture for _, picture in every.read(check_frame_pixel_limit))
        own = islice(pictures, stretch.frames.start, stretch.frames.stop)
        video = partial(encoded_frames, own, every.format, stretch, self._threads)
        self._write(source, tracks, stretch, video, to)
        return False

    def _write(
        self,
        source: ByteSource,
        tracks: tuple[str, ...],
        stretch: Stretch,
        video: TrackMaker,
        to: Path,
    ) -> None:
        with ExitStack() as stack:
            audio = None
            if sound := self._once(Soundtrack.of, source, tracks):
                if sound.zero is not None:
                    stream = stack.enter_context(open_audio(source, tracks))
                    audio = copy_of(stream, sound, stretch.sound)
                audio = audio or encoding_of(source, tracks, sound, stretch.sound)
            write_mp4(to, [video, audio] if audio else [video], stretch.tick)
