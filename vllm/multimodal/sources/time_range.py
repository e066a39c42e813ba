# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Have a connector load only the stretch and the tracks that a URL names."""

from contextlib import AbstractContextManager
from typing import Any

from vllm.utils.media_fragments import (
    TimeRange,
    check_fragment,
    time_range_of,
    tracks_of,
)

from ..loading.context import around_load, current_context
from ..loading.time_ranges import within

__all__ = ["TimeRange", "with_fragment"]


@around_load
def with_fragment(url: str, media_io: Any) -> AbstractContextManager[object]:
    """Apply the URL's fragment to the item, or refuse what does not apply to it."""
    is_timed = getattr(media_io, "modality", None) in ("audio", "video")
    is_file = url[:5].lower() != "data:"
    check_fragment(url, ("t", "track") * is_timed + ("bytes",) * is_file)
    context = current_context()
    return within(
        time_range_of(url) or context.time_range, tracks_of(url) or context.tracks
    )
