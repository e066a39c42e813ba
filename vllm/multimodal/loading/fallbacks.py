# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""How a backend declines an item, and leaves it to a slower one."""

from dataclasses import dataclass
from enum import Enum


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

    def __init__(
        self, *args: object, reason: FallbackReason = FallbackReason.FORMAT
    ) -> None:
        super().__init__(*args)
        self.reason = reason
