# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""What a video decoder returns."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ..loading.fallbacks import BackendRefusal, Fallback, FallbackReason
from ..loading.video_report import VideoReport
from .base import VideoSourceMetadata

__all__ = ["BackendRefusal", "DecodedVideo", "Fallback", "FallbackReason"]


@dataclass(eq=False)
class DecodedVideo(Sequence[Any]):
    """A clip's sampled frames, with when they appear and what decoded them.

    It unpacks as `(frames, source, sampled, valid)`, like any decoder's result.
    """

    frames: Any = field(repr=False)
    source: VideoSourceMetadata
    sampled: list[int] = field(default_factory=list)
    """The frames that the model's rule chose."""
    valid: list[int] = field(default_factory=list)
    """Those of them that `frames` holds."""
    backend: str = ""
    """The backend that decoded the frames."""
    times: dict[int, float] = field(default_factory=dict)
    """When each valid frame appears, in seconds from the file's first."""
    fell_back: Fallback | None = None
    start: float | None = None
    """With a time range, the time of its first frame, from which frames are counted."""
    report: VideoReport | None = None

    def __len__(self) -> int:
        return 4

    def __getitem__(self, index: Any) -> Any:
        return (self.frames, self.source, self.sampled, self.valid)[index]

    def with_frames(self, frames: object) -> "DecodedVideo":
        return replace(self, frames=frames)

    def describe(self, suffix: str) -> str:
        note = f" (fallback from {self.fell_back})" if self.fell_back else ""
        return f"{self.backend}{suffix}{note}"
