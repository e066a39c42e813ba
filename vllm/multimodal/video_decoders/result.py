# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""What a decoder returns, and how it declines a video."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .base import VideoSourceMetadata


class FallbackReason(Enum):
    FORMAT = "format"
    """The backend cannot read this kind of file rightly."""
    SIZE = "size"
    """The picture is beyond the card, or beyond what the operator allowed."""
    STREAM = "stream"
    """The packets do not tell which pictures a decoder will give."""
    MEMORY = "memory"
    """The GPU ran out of memory. The file may be fine."""


@dataclass(frozen=True)
class Fallback:
    """Which backend was meant to decode an item, and why it did not."""

    backend: str
    cause: str
    """One of a few phrases, for people and for the metrics' labels."""
    reason: FallbackReason = FallbackReason.FORMAT

    def __str__(self) -> str:
        return f"{self.backend}: {self.cause}"


class BackendRefusal(Exception):
    """A backend cannot give an item's pictures. The text is one of a few causes."""

    def __init__(self, *args: object, reason: FallbackReason | None = None) -> None:
        super().__init__(*args)
        if reason is None:
            is_size = str(self).startswith("a size")
            reason = FallbackReason.SIZE if is_size else FallbackReason.FORMAT
        self.reason = reason


@dataclass(eq=False)
class DecodedVideo(Sequence[Any]):
    """It unpacks as `(frames, source, sampled, valid)`, like any decoder's result.

    Given that tuple alone, it takes the four fields from it.
    """

    frames: Any = field(repr=False)
    source: "VideoSourceMetadata | None" = None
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

    def __post_init__(self) -> None:
        if self.source is None:
            self.frames, self.source, self.sampled, self.valid = self.frames

    def __len__(self) -> int:
        return 4

    def __getitem__(self, index: Any) -> Any:
        return (self.frames, self.source, self.sampled, self.valid)[index]

    @property
    def fallback(self) -> str | None:
        """`fell_back` as text."""
        return None if self.fell_back is None else str(self.fell_back)

    @fallback.setter
    def fallback(self, text: str | None) -> None:
        self.fell_back = Fallback(*text.partition(": ")[::2]) if text else None

    def with_frames(self, frames: object) -> "DecodedVideo":
        return replace(self, frames=frames)

    def describe(self, suffix: str) -> str:
        note = f" (fallback from {self.fell_back})" if self.fell_back else ""
        return f"{self.backend}{suffix}{note}"
