# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Load a video's audio from the bytes that were fetched for its frames."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy.typing as npt

from ..audio_decoders.excerpt import soundtrack_range
from ..loading.metrics import measuring
from ..loading.time_ranges import within
from ..loading.waits import run_cancellably
from ..sources.byte_source import ByteSource, releasing
from .audio import AudioMediaIO
from .base import MediaWithBytes
from .connector import MediaConnector, global_thread_pool
from .limit_hints import naming_limits
from .video_part import VideoPart

Audio = tuple[npt.NDArray, float]


def _decoder(connector: Any, method: str, video: object) -> Callable[[], Audio] | None:
    """None for a connector that keeps no bytes, or loads audio in its own way."""
    function = getattr(getattr(connector, method), "__func__", None)
    is_built_in = function is getattr(MediaConnector, method)
    if not (is_built_in and isinstance(video, MediaWithBytes)):
        return None
    audio_io = AudioMediaIO(
        decoded_budget=connector.decoded_budget,
        **connector.media_io_kwargs.get("audio", {}),
    )
    if isinstance(video, VideoPart):
        data, time_range, tracks = video.data, video.time_range, video.tracks
    else:
        data, time_range, tracks = video.original_bytes, None, ()

    def decode() -> Audio:
        with (
            releasing(data),
            within(soundtrack_range(data, time_range, tracks), tracks),
        ):
            return audio_io.load_bytes(data)

    return partial(data.by_version, decode) if isinstance(data, ByteSource) else decode


def load_soundtrack(connector: MediaConnector, url: str, video: object) -> Audio:
    """The audio of `video`, which `connector` fetched from `url`."""
    if decode := _decoder(connector, "fetch_audio", video):
        with measuring("audio"), naming_limits("audio"):
            return decode()
    return connector.fetch_audio(url)


async def load_soundtrack_async(
    connector: MediaConnector, url: str, video: object
) -> Audio:
    if decode := _decoder(connector, "fetch_audio_async", video):
        with measuring("audio"), naming_limits("audio"):
            return await run_cancellably(global_thread_pool, decode)
    return await connector.fetch_audio_async(url)
