# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Decode an animated WebP with Pillow, as not every release of FFmpeg can."""

import io

import numpy as np
from PIL import Image, ImageSequence

from vllm.multimodal.image import rgba_to_rgb
from vllm.multimodal.loading.stages import note_packets
from vllm.multimodal.loading.video_report import VideoFacts
from vllm.multimodal.loading.waits import stop_if_cancelled

from ..base import check_frame_pixel_limit
from ..errors import InvalidVideoError
from ..fitting import reserve_frames
from ..job import Sampler
from ..limits import check_decode_work, check_packet_count
from ..planning.findings import Findings
from ..planning.timeline import Timeline
from ..result import DecodedVideo

# Browsers show a frame for a tenth of a second if it asks for 10 ms or less.
_SHORTEST_MS, _USUAL_MS = 10, 100


def _timeline(image: Image.Image) -> Timeline:
    durations = []
    for frame in ImageSequence.Iterator(image):
        stop_if_cancelled()
        frame.load()
        stated = frame.info["duration"]
        durations.append(stated if stated > _SHORTEST_MS else _USUAL_MS)
    ends = np.cumsum([0, *durations]) / 1000
    fps = len(durations) / float(ends[-1])
    facts = VideoFacts(*image.size, round(fps, 3), "webp", has_audio=False)
    return Timeline(ends[:-1], fps, 0.0, Findings(facts=facts))


def _decode(image: Image.Image, num_bytes: int, sampler: Sampler) -> DecodedVideo:
    count = getattr(image, "n_frames", 1)
    check_frame_pixel_limit(*image.size)
    check_packet_count(count)
    check_decode_work(2 * count, *image.size, num_bytes)
    sample = sampler(_timeline(image), [0])
    size, total = (image.height, image.width), sample.source.total_frames_num
    output = reserve_frames(len(sample.frames), total, size, sample.context)
    frames = np.empty((len(sample.frames), output.height, output.width, 3), np.uint8)
    for number, rows in sorted(sample.rows.items()):
        stop_if_cancelled()
        image.seek(number)
        frames[rows] = output.resize(np.array(rgba_to_rgb(image.convert("RGBA"))))
    note_packets(count, count, sample.context)
    return sample.result(frames, "pillow")


def decode_webp(data: bytes, sampler: Sampler) -> DecodedVideo:
    try:
        with Image.open(io.BytesIO(data), formats=["WEBP"]) as image:
            return _decode(image, len(data), sampler)
    except Image.DecompressionBombError as error:
        raise InvalidVideoError(str(error).rstrip(".")) from None
    except (EOFError, OSError):
        raise InvalidVideoError("it is a damaged or unfinished WebP") from None
