# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Copies of the frames that the model was given, large enough to read a sign in."""

import io
import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pybase64 as base64
from PIL import Image

from vllm.multimodal.loading.context import current_context, using
from vllm.multimodal.loading.frame_fit import FrameLoad
from vllm.multimodal.loading.index_cache import IndexCache
from vllm.multimodal.media.image import ImageMediaIO
from vllm.multimodal.prepare.fit import FrameFit
from vllm.multimodal.sources.byte_source import ByteSource
from vllm.multimodal.video_decoders.job import Sample
from vllm.multimodal.video_decoders.planning.timeline import Timeline
from vllm.multimodal.video_decoders.pyav import decode_on_cpu
from vllm.utils.url_secrets import without_secrets

from ...job.clip import Clip
from ...job.limits import LARGEST_FILE_MB
from ...job.paths import tracks_in
from ...job.record import Record
from ...storage.files import open_clip, why_unreadable

_LONGEST_SIDE = 1280
_WITHOUT_TIMES = 4


@dataclass(frozen=True)
class Thumbnails:
    pictures: tuple[tuple[float | None, str], ...] = ()
    """Each frame's time, and its WebP in base64."""
    note: str = ""
    """How they differ from what the model saw."""


def _encoded(image: Image.Image) -> str:
    image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    # Lettering survives a low quality better than a small size.
    quality = 25 if max(image.size) > _LONGEST_SIDE / 2 else 65
    image.save(file := io.BytesIO(), "WEBP", quality=quality, method=2)
    return base64.b64encode(file.getvalue()).decode()


def _small(frames: int, height: int, width: int) -> tuple[int, int]:
    scale = min(1, _LONGEST_SIDE / max(height, width))
    return max(1, round(height * scale)), max(1, round(width * scale))


def _spread(first: int, last: int, most: int) -> list[int]:
    return (
        np.linspace(first, last, min(most, last - first + 1))
        .round()
        .astype(int)
        .tolist()
    )


def _frame_at(timeline: Timeline, time: float) -> int:
    """The frame on show then. A piece may begin in the midst of one that is held."""
    if time > max(timeline.times[-1], timeline.source.duration) + timeline.tolerance:
        raise ValueError(f"the file ends before {time:g} s, so it may have changed")
    return max(0, int(timeline.times.searchsorted(time + timeline.tolerance)) - 1)


def _sample(record: Record, most: int, timeline: Timeline, _: list[int]) -> Sample:
    if times := record.timestamps:
        places = _spread(0, len(times) - 1, most)
        frames = [_frame_at(timeline, times[place]) for place in places]
    else:
        first, end = _frame_at(timeline, record.start or 0), record.end or math.inf
        stop = int(timeline.times.searchsorted(end - timeline.tolerance))
        frames = _spread(first, max(first, stop - 1), min(most, _WITHOUT_TIMES))
    return Sample(timeline.source, frames, timeline)


def _of_video(
    source: ByteSource, record: Record, most: int, indexes: IndexCache
) -> Thumbnails:
    fit, tracks = FrameLoad(FrameFit(_small, "pillow_bicubic")), tracks_in(record.path)
    with using(
        replace(current_context(), frame_load=fit, tracks=tracks, indexes=indexes)
    ):
        video = decode_on_cpu(source, partial(_sample, record, most))
    pictures = tuple(
        (video.times[number], _encoded(Image.fromarray(frame)))
        for number, frame in zip(video.valid, video.frames)
    )
    if record.skipped:
        return Thumbnails(pictures, "The model was not shown this piece.")
    if not record.timestamps:
        return Thumbnails(
            pictures, "The server did not say which frames the model saw."
        )
    if len(pictures) < (seen := len(record.timestamps)):
        return Thumbnails(
            pictures, f"{len(pictures)} of the {seen} frames that it saw."
        )
    return Thumbnails(pictures)


def thumbnails(
    record: Record, clip: Clip, most: int, indexes: IndexCache
) -> Thumbnails:
    """A line's frames, which alone are read. `clip` says where its file is now."""
    try:
        with open_clip(clip) as source:
            if record.media != "image":
                return _of_video(source, record, most, indexes)
            photo = (
                ImageMediaIO(max_filesize_mb=LARGEST_FILE_MB)
                .load_bytes(bytes(source))
                .media
            )
            assert isinstance(photo, Image.Image)
            return Thumbnails(((None, _encoded(photo)),))
    # One odd file must not cost the whole page.
    except Exception as error:
        cause = without_secrets(why_unreadable(error))
        return Thumbnails(note=f"No thumbnails: Cannot read the file: {cause}")
