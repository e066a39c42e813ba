# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""How long a recording is, on the clock of `#t=`, without decoding it."""

from contextlib import suppress
from typing import Any

import av

from vllm.multimodal.audio_decoders.probe import best_audio, opened
from vllm.multimodal.media.duration import DurationMediaIO
from vllm.multimodal.sources.byte_source import ByteSource, as_file
from vllm.multimodal.sources.file_faults import why_unopenable
from vllm.multimodal.video_decoders.planning.container import demux
from vllm.multimodal.video_decoders.planning.index import VideoIndex
from vllm.multimodal.video_decoders.planning.shared_index import source_index


def _by_its_last_packets(stream: Any) -> float | None:
    container = stream.container
    first = container.streams.best("video") or stream
    if container.format.name.startswith(("mov", "matroska")):
        with suppress(av.FFmpegError, TypeError, ValueError):
            container.seek(container.duration + container.start_time)
            last = max(packet.pts + (packet.duration or 0) for packet in demux(stream))
            start = (first.start_time or 0) * first.time_base
            return float(last * stream.time_base - start)
    return None


def _by_all_packets(stream: Any) -> float:
    ticks = sum(packet.duration or 0 for packet in demux(stream))
    return float(ticks * stream.time_base)


def duration_of(source: ByteSource, media: str) -> float:
    """Of its video or its audio. Raises `ValueError`, saying what is wrong.

    A header may only guess, as an MP3's does, or tell of another stream. A piece past
    the true end would fail, and whatever lies past a false one would be lost.
    """
    if media == "video":
        if isinstance(index := source_index(source), VideoIndex):
            return index.timeline.source.duration
        return DurationMediaIO().load_bytes(source)
    for measure in (_by_its_last_packets, _by_all_packets):
        with opened(as_file(source)) as container:
            if container is None:
                raise ValueError(why_unopenable(source))
            if container.streams.audio and (seconds := measure(best_audio(container))):
                return seconds
    raise ValueError("it has no audio")
