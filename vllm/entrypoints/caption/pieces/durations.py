# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""How long a recording is, on the clock of `#t=`, without decoding it."""

from contextlib import suppress
from typing import Any, BinaryIO

import av
import numpy as np

from vllm.multimodal.video_decoders.planning.container import demux
from vllm.multimodal.video_decoders.planning.display_order import sorted_between_splices
from vllm.multimodal.video_decoders.planning.timeline import Timeline

from ..files import open_container


def _by_its_last_packets(stream: Any) -> float | None:
    """A header's figure covers every stream, and outlives a file that is cut short."""
    container = stream.container
    first = container.streams.best("video") or stream
    if not container.format.name.startswith(("mov", "matroska")):
        return None
    with suppress(av.FFmpegError, TypeError, ValueError):
        container.seek(container.duration + container.start_time)
        shown = (packet for packet in demux(stream) if not packet.is_discard)
        end = max(packet.pts + (packet.duration or 0) for packet in shown)
        return float(end * stream.time_base - (first.start_time or 0) * first.time_base)
    return None


def _by_all_packets(stream: Any) -> float:
    stamps, keyframes, lengths = list[float](), [], []
    for packet in demux(stream):
        if packet.is_keyframe:
            keyframes.append(len(stamps))
        stamps.append(np.nan if packet.pts is None else packet.pts)
        lengths.append(packet.duration or 0)
    if not stamps:
        raise ValueError(f"it has no {stream.type} to play")
    if stream.type == "audio":
        return float(sum(lengths) * stream.time_base)
    in_order = sorted_between_splices(np.array(stamps), keyframes)
    return Timeline.of(stream, in_order, lengths[-1]).source.duration


def duration_of(file: BinaryIO, media: str) -> float:
    """Of its video or its audio. Raises `ValueError`, saying what is wrong."""
    with open_container(file) as container:
        if (stream := container.streams.best(media)) is None:
            raise ValueError(f"it has no {media}")
        if duration := _by_its_last_packets(stream):
            return duration
    file.seek(0)
    with open_container(file) as container:
        return _by_all_packets(container.streams.best(media))
