# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""How long a recording is, on the clock of `#t=`.

Only a video that cannot be planned is decoded for that.
"""

import math
from collections import deque
from contextlib import suppress
from itertools import chain
from typing import Any

import av
import numpy as np

from vllm.multimodal.audio_decoders.clock import StampedBlock, clock_start, on_the_clock
from vllm.multimodal.audio_decoders.probe import best_audio, opened
from vllm.multimodal.media.duration import DurationMediaIO
from vllm.multimodal.shots.small_frames import FramesFromStart
from vllm.multimodal.sources.byte_source import ByteSource, as_file
from vllm.multimodal.sources.file_faults import why_unopenable
from vllm.multimodal.video_decoders.containers.opening import demux, is_animated_webp
from vllm.multimodal.video_decoders.outlines.shared_index import source_index
from vllm.multimodal.video_decoders.planning.index import VideoIndex

_BLOCK_SAMPLES = 1 << 20


def _by_its_last_packets(stream: Any, source: ByteSource) -> float | None:
    container = stream.container
    if container.format.name.startswith(("mov", "matroska")):
        with suppress(av.FFmpegError, TypeError, ValueError):
            container.seek(container.duration + container.start_time)
            last = max(packet.pts + (packet.duration or 0) for packet in demux(stream))
            start = clock_start(source, (stream.start_time or 0) * stream.time_base)
            return float(last * stream.time_base - start)
    return None


def _by_all_packets(stream: Any, source: ByteSource) -> float | None:
    """Blank blocks of the packets' lengths take the way that the sound would."""
    rate, tick = stream.codec_context.sample_rate, float(stream.time_base)

    def blank(packet: Any) -> StampedBlock:
        samples = np.empty((1, round((packet.duration or 0) * tick * rate)), np.float32)
        return samples, rate, math.nan if packet.pts is None else packet.pts * tick

    blocks = map(blank, demux(stream))
    if not rate or (first := next(blocks, None)) is None:
        return None
    start = clock_start(source, first[2])
    timed = on_the_clock(chain([first], blocks), source, _BLOCK_SAMPLES, start)
    seconds = sum(samples.size for samples, _ in timed) / rate
    return float(seconds - (start - first[2] if start > first[2] else 0))


def _of_video(source: ByteSource) -> float:
    if isinstance(index := source_index(source), VideoIndex):
        return index.timeline.source.duration
    if is_animated_webp(source):
        return DurationMediaIO().load_bytes(source)
    deque(frames := FramesFromStart(source), maxlen=0)
    return frames.timeline.source.duration


def duration_of(source: ByteSource, media: str) -> float:
    """The seconds of a file's video or audio. Raises `ValueError` with the cause.

    A header may only guess, as an MP3's does, or tell of another stream. A piece past
    the true end would fail, and whatever lies past a false one would be lost.
    """
    if media == "video":
        return _of_video(source)
    for measure in (_by_its_last_packets, _by_all_packets):
        with opened(as_file(source)) as container:
            if container is None:
                raise ValueError(why_unopenable(source))
            if not container.streams.audio:
                break
            if seconds := measure(best_audio(container), source):
                return seconds
    raise ValueError("it has no audio")
