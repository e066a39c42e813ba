# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""One clip on its way through a planned decoder: sampled, planned and charged."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..loading.context import MediaContext, current_context
from ..loading.frame_times import frames_on_show
from ..loading.stages import note_backend, note_packets, stage
from ..loading.waits import stop_if_cancelled
from ..prepare.fit import FrameOutput
from ..prepare.stream_format import StreamFormat
from .base import VideoSourceMetadata, VideoTargetMetadata, check_frame_pixel_limit
from .fitting import reserve_frames
from .limits import check_decode_work
from .outlines.outline import Outline
from .outlines.partial_index import index_groups
from .planning.damage import nearest_sound
from .planning.index import VideoIndex
from .planning.keyframes import nearest_keyframes
from .planning.packet_store import PacketStore
from .planning.plan import Run, plan_runs
from .planning.timeline import Timeline
from .report import make_report
from .result import DecodedVideo


@dataclass(frozen=True)
class Sample:
    """The frames that the model's rule chose. A frame may be chosen twice.

    `frames` and `timeline` are the file's. With a time range, `source` and the result
    describe the range as a clip of its own.
    """

    source: VideoSourceMetadata
    frames: list[int]
    timeline: Timeline
    context: MediaContext = field(
        default_factory=current_context, compare=False, repr=False
    )
    first: int = 0
    """The first frame of the time range."""
    start: float | None = None
    """Its time, if there is a range."""
    is_held: bool = False
    """Whether the range shows that frame alone, which `source` then counts twice."""

    @property
    def rows(self) -> dict[int, list[int]]:
        """Where each frame goes in the result."""
        rows = defaultdict(list)
        for row, frame in enumerate(self.frames):
            rows[frame].append(row)
        return rows

    def reserve(
        self, format_: StreamFormat, count: int | None = None, *, on_gpu: bool = False
    ) -> FrameOutput:
        """`count` is for a backend that holds fewer frames than were chosen."""
        total = self.source.total_frames_num
        size = format_.upright_size
        check_frame_pixel_limit(size[1], size[0])
        count = count or len(self.frames)
        return reserve_frames(count, total, size, self.context, on_gpu=on_gpu)

    def result(
        self,
        frames: Any,
        backend: str,
        valid: list[int] | None = None,
        damaged: Iterable[int] = (),
        replaced: int = 0,
    ) -> DecodedVideo:
        """`damaged` are frames that the index did not know for such."""
        findings = self.timeline.findings.with_damage(
            self.timeline.times[list(damaged)]
        )
        duration = self.timeline.source.duration
        report = make_report(findings, duration, self.context.time_range, replaced)
        sampled = [frame - self.first for frame in self.frames]
        valid = list(sampled) if valid is None else [n - self.first for n in valid]
        of_file = self.timeline.times[self.first :]
        times = {n: max(float(of_file[n]), self.start or 0.0) for n in valid}
        note_backend(backend, self.context)
        return DecodedVideo(
            frames,
            self.source,
            sampled,
            valid,
            backend,
            times,
            start=self.start,
            report=report,
        )


Sampler = Callable[[Timeline, list[int]], Sample]
"""Chooses frames, given a clip's timeline and its keyframes."""


def has_one_pace(loader_cls: Any) -> bool:
    """Whether the loader's models are told a clip's pace, and no frame's own time."""
    return getattr(loader_cls, "has_one_pace", False)


def make_sampler(
    loader_cls: Any,
    target: VideoTargetMetadata,
    sampling_kwargs: dict[str, Any],
    keyframe_sampling: str | None = None,
) -> Sampler:
    if keyframe_sampling not in (None, "nearest"):
        raise ValueError("keyframe_sampling must be None or 'nearest'")

    def sample(timeline: Timeline, keyframes: list[int]) -> Sample:
        first, start, clip = 0, None, timeline
        if time_range := current_context().time_range:
            first, start, clip = timeline.within(time_range)
        # A slide may fill a whole range, and many models refuse a clip of one frame.
        if is_held := time_range is not None and clip.is_one_held_frame:
            clip = replace(clip, times=np.arange(2) / (2 * clip.fps), fps=2 * clip.fps)
        total = len(clip.times)
        source = loader_cls._prepare_source(clip.source)
        # A model that is told one pace samples the clip as a player would show it.
        is_paced = has_one_pace(loader_cls) and not clip.is_even
        shown = clip.at_constant_rate() if is_paced else source
        try:
            chosen = loader_cls.compute_frames_index_to_sample(
                source=shown, target=target, **sampling_kwargs
            )
        except ArithmeticError as error:
            raise ValueError(
                f"Cannot sample a video of {total} frames with fps={target.fps}, "
                f"num_frames={target.num_frames} and {sampling_kwargs}: {error}."
            ) from error
        # Some rules choose nothing from a clip shorter than their interval.
        frames = [int(frame) for frame in chosen] or [0]
        if is_paced:
            frames = frames_on_show(clip.times, np.divide(frames, shown.original_fps))
        if not 0 <= min(frames) <= max(frames) < total:
            raise ValueError(f"The sampler chose a frame outside 0 to {total - 1}.")
        if keyframe_sampling:
            entries = tuple(keyframe - first for keyframe in keyframes)
            frames = nearest_keyframes(frames, entries, total)
        frames = [first if is_held else first + frame for frame in frames]
        return Sample(
            source, frames, timeline, first=first, start=start, is_held=is_held
        )

    return sample


class Job:
    """Constructing it enforces the limits; nothing is decoded before that."""

    @stage("index")
    def __init__(
        self,
        index: VideoIndex,
        sampler: Sampler,
        avoided: Iterable[int] = (),
        *,
        on_gpu: bool = False,
    ) -> None:
        """`avoided` are frames of an outline whose groups could not be decoded."""
        sample = sampler(index.timeline, index.keyframes)
        self._all_packets = len(index.flags)
        frames = sample.frames
        count = 1 if sample.is_held else sample.source.total_frames_num
        allowed = range(sample.first, sample.first + count)
        if isinstance(index, Outline):
            index, frames = index_groups(index, frames, allowed, avoided)
        elif index.is_lost is not None:
            frames = [nearest_sound(n, index.is_lost, allowed) for n in frames]
        self._lost = [old for old, new in zip(sample.frames, frames) if old != new]
        self.concealed: set[int] = set()
        """A decoder adds the frames in which it hid damage."""
        sample = replace(sample, frames=frames)
        self.index, self.sample = index, sample
        self.context = self.sample.context
        self.rows = self.sample.rows
        self.runs = plan_runs(index, self.rows)
        needed = [number for run in self.runs for number in run.packets]
        format_ = index.format
        self.work = len(needed)
        check_decode_work(self.work, format_.width, format_.height, len(index.data))
        self.pixels = self.work * format_.width * format_.height
        self.output = self.sample.reserve(format_, on_gpu=on_gpu)
        self.shape = (len(self.sample.frames), self.output.height, self.output.width, 3)
        self._packets = PacketStore(index, needed)

    def result(self, frames: Any, backend: str) -> DecodedVideo:
        note_packets(self.work, self._all_packets, self.context)
        damaged = [*self._lost, *self.concealed]
        return self.sample.result(frames, backend, None, damaged, len(self._lost))

    def payloads(self, run: Run) -> Iterator[tuple[int, bytes]]:
        """Each packet of `run` with its label, the same bytes for every decoder."""
        bitstream = self.index.bitstream
        headers = bitstream.headers_before(run.packets[0])
        for label, packet in zip(run.labels, self._packets.read(run.packets)):
            stop_if_cancelled(self.context)
            yield label, headers + bitstream.payload(packet)
            headers = b""
