# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Have a connector load only the stretch of a recording that its URL names."""

from contextlib import AbstractContextManager
from typing import Any

from vllm.utils.media_fragments import TimeRange, time_range_of

from ..loading.context import around_load, current_context
from ..loading.time_ranges import within

__all__ = ["TimeRange", "with_time_range"]


@around_load
def with_time_range(url: str, media_io: Any) -> AbstractContextManager[object]:
    """Load only the stretch that the URL names, if it is a video's or a sound's."""
    is_timed = getattr(media_io, "modality", None) in ("audio", "video")
    named = time_range_of(url) if is_timed else None
    return within(named or current_context().time_range)
