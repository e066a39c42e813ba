# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Let a request's sender see what its videos show before the model does."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from .context import current_context, using
from .video_info import VideoInfo, collecting_video_info


@contextmanager
def describing_videos(is_wanted: bool, is_measured: bool) -> Iterator[list[VideoInfo]]:
    """As `collecting_video_info`. The entries have measures if `is_measured`."""
    context = replace(current_context(), measures_video=is_measured)
    is_needed = is_wanted or context.video_gate is not None
    with using(context), collecting_video_info(is_needed) as videos:
        yield videos


async def pass_video_gate() -> None:
    """Call when a request's media is decoded. It waits if the sender asked for that."""
    context = current_context()
    if context.video_gate is not None and context.video_info:
        await context.video_gate(context.video_info)
