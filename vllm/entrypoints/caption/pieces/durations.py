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

from vllm.multimodal.audio_decoders.clock import Recording, StampedBlock, on_the_clock
from vllm.multimodal.loading.time_ranges import within
from vllm.multimodal.media.duration import DurationMediaIO
from vllm.multimodal.sources.byte_source import ByteSource, as_file
from vllm.multimodal.sources.demuxing import demux, opened
from vllm.multimodal.sources.file_faults import why_unopenable
from vllm.multimodal.sources.tracks import choose_streams
from vllm.multimodal.video_decoders.base import check_frame_pixel_limit
from vllm.multimodal.video_decoders.containers.opening import is_animated_webp
from vllm.multimodal.video_decoders.cpu.every_frame import EveryFrame
from vllm.multimodal.video_decoders.outlines.shared_index import source_index
from vllm.multimodal.video_decoders.planning.index import VideoIndex

_BLOCK_SAMPLES = 1 << 20


def _start(recording: Recording, first_sound: float) -> float:
    return recording.first_picture if recording.has_pictures else first_sound


def _by_its_last_packets(stream: Any, recording: Recording) -> float | None:
    container = stream.container
    if container.format.name.startswith(("mov", "matroska")):
        with suppress(av.FFmpegError, TypeError, ValueError):
            container.seek(container.duration + container.start_time)
            last = max(packet.pts + (packet.duration or 0) for packet in demux(stream))
            start = _start(recording, (stream.start_time or 0) * stream.time_base)
            return float(last * stream.time_base - start)
    return None


def _by_all_packets(stream: Any, recording: Recording) -> float | None:
    """Blank blocks of the packets' lengths take the way that the sound would."""
    rate, tick = stream.codec_context.sample_rate, float(stream.time_base)

    def blank(packet: Any) -> StampedBlock:
        samples = np.empty((1, round((packet.duration or 0) * tick * rate)), np.float32)
        return samples, rate, math.nan if packet.pts is None else packet.pts * tick

    blocks = map(blank, demux(stream))
    if not rate or (first := next(blocks, None)) is None:
        return None
    start = _start(recording, first[2])
    timed = on_the_clock(chain([first], blocks), recording, _BLOCK_SAMPLES, start)
    seconds = sum(samples.size for samples, _ in timed) / rate
    return float(seconds - (start - first[2] if start > first[2] else 0))


def _of_video(source: ByteSource, tracks: tuple[str, ...]) -> float:
    if isinstance(index := source_index(source), VideoIndex):
        return index.timeline.source.duration
    if is_animated_webp(source):
        return DurationMediaIO().load_bytes(source)
    video = EveryFrame(source, tracks)
    deque(video.read(check_frame_pixel_limit), maxlen=0)
    return video.timeline.source.duration


def duration_of(source: ByteSource, media: str, tracks: tuple[str, ...] = ()) -> float:
    """The seconds of a file's video or audio. Raises `ValueError` with the cause.

    A header may only guess, as an MP3's does, or tell of another stream. A piece past
    the true end would fail, and whatever lies past a false one would be lost.
    """
    if media == "video":
        with within(None, tracks):
            return _of_video(source, tracks)
    recording = Recording(source, tracks)
    if (clock := recording.clock) and any(part.audio.size for part in clock.parts):
        return clock.end - clock.start
    for measure in (_by_its_last_packets, _by_all_packets):
        with opened(as_file(source)) as container:
            if container is None:
                raise ValueError(why_unopenable(source))
            if not (audio := choose_streams(container, source, tracks).audio):
                break
            if seconds := measure(audio, recording):
                return seconds
    raise ValueError("it has no audio")
