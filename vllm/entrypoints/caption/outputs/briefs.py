# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Read only as much of an output's lines as resuming needs, which is much quicker."""

from typing import Any, Literal

import msgspec
import numpy as np

from ..job.record import Record


class Brief(msgspec.Struct, gc=False):
    """The fields of a `Record` that say what was asked, and how that ended."""

    format_version: Literal[1]
    id: str
    path: str
    model: str
    prompt: str
    prompt_source: str
    caption: str | None = None
    error: str | None = None
    finish_reason: str | None = None
    schema_sha256: str | None = None
    settings: msgspec.Raw = msgspec.Raw()
    """Only whether it has any is known."""
    system_prompt: str | None = None
    question: str | None = None
    media: str | None = None
    source_id: str | None = None
    start: float | None = None
    end: float | None = None
    asked_range: tuple[float | None, float | None] | None = None
    split: str | None = None
    skipped: str | None = None
    transcript: list[dict[str, Any]] | None = None
    speech_model: str | None = None
    summarizes: int | None = None
    file_version: str | None = None
    views: dict[str, str] | None = None
    view_offsets: dict[str, float] | None = None
    view_versions: dict[str, str] | None = None

    @property
    def times(self) -> tuple[float | None, float | None]:
        """The start and the end that were asked for."""
        start, end = self.asked_range or (self.start, self.end)
        return start, end

    @classmethod
    def of(cls, record: Record) -> "Brief":
        return cls(1, *(getattr(record, name) for name in cls.__struct_fields__[1:]))


_read_briefs = msgspec.json.Decoder(Brief).decode_lines


def count_lines(block: bytes) -> int:
    """The line ends in it. This is five times as fast as `bytes.count`."""
    return int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))


def read_briefs(block: bytes, count: int) -> list[Brief] | None:
    """One for each of `count` lines, or None if any needs `Record.from_line`."""
    try:
        lines = _read_briefs(block)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None
    if any(line.caption is None and line.error is None for line in lines):
        return None
    is_whole = block.endswith(b"\n") and len(lines) == count
    return lines if is_whole else None
