# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""What reading a video shows beside its frames: its facts, tracks and faults."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import numpy.typing as npt

from vllm.multimodal.loading.video_report import VideoFacts, VideoTrack
from vllm.multimodal.prepare.stream_format import StreamFormat
from vllm.multimodal.sources.tracks import cameras, size_of, title_of

Spans = npt.NDArray[np.float64]
"""Each row is a start and an end, in seconds from the first frame."""

_MAX_TRACKS = 64


def _no_spans() -> Spans:
    return np.zeros((0, 2))


@dataclass(frozen=True)
class Findings:
    track: int | None = None
    other_tracks: tuple[VideoTrack, ...] = ()
    chosen_by: tuple[str, ...] = ()
    is_cut: bool = False
    damaged: Spans = field(default_factory=_no_spans)
    gaps: Spans = field(default_factory=_no_spans)
    """Where pictures are missing. One that was closed has no length."""
    facts: VideoFacts | None = None

    @classmethod
    def of(
        cls, stream: Any, tracks: tuple[str, ...], format_: StreamFormat, fps: float
    ) -> "Findings":
        others = (
            VideoTrack(
                s.index, title_of(s), s.codec_context.width, s.codec_context.height
            )
            for s in cameras(stream.container)[:_MAX_TRACKS]
            if s.index != stream.index and size_of(s) and s.frames != 1
        )
        height, width = format_.upright_size
        has_audio = any(map(size_of, stream.container.streams.audio))
        facts = VideoFacts(width, height, round(fps, 3), format_.codec, has_audio)
        return cls(stream.index, tuple(others), tracks, facts=facts)

    def with_damage(self, times: npt.ArrayLike) -> "Findings":
        spans = np.repeat(np.unique(times), 2).reshape(-1, 2)
        return replace(self, damaged=np.concatenate([self.damaged, spans]))

    def with_gaps(self, spans: npt.ArrayLike) -> "Findings":
        return replace(
            self, gaps=np.concatenate([self.gaps, np.reshape(spans, (-1, 2))])
        )
