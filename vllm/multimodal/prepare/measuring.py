# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Measure what a clip's sampled frames show: light, sharpness, motion and identity.

Each frame is shrunk where it lies. All else is worked out on the host from those small
copies, by the same code whichever decoder gave the frames.
"""

from typing import Any

import numpy as np
import numpy.typing as npt
import torch
import torch.nn.functional as F

from vllm.utils.video_fingerprint import SIDE, Fingerprint, gain_for

from ..loading.frame_fit import Size
from ..loading.frame_times import TimedMetadata, with_frame_times
from ..loading.stages import stage
from ..loading.video_report import VideoMeasures
from ..loading.waits import stop_if_cancelled
from .pictures import reading_pictures
from .threads import single_threaded

_Bytes = npt.NDArray[np.uint8]
_Video = tuple[Any, dict[str, Any]]

# A copy of the picture, two as floats, and the shrunken ones.
_SCRATCH_PER_BYTE = 14
# Some encoders leave black at 16, and add noise to it.
_LIGHTEST_BLACK = 20
_SPOT_PIXELS = 4
_SHARP_FRAMES, _SHARP_SIDE = 4, 480
_EDGE_PIXELS, _BLOCK_PIXELS = 8, 16
_LEAST_SHARP_SIDE = _EDGE_PIXELS + 2 * _BLOCK_PIXELS
# In an edge that is fainter than this, the steps are mostly those of rounding.
_FAINT_EDGE = 8


def shrink_as_floats(batch: torch.Tensor, size: Size) -> torch.Tensor:
    """For a GPU, on which torch cannot resize bytes."""
    small = F.interpolate(batch.float(), size, mode="bilinear", antialias=True)
    return small.round_().byte()


def shrink_as_bytes(batch: torch.Tensor, size: Size) -> torch.Tensor:
    return F.interpolate(batch, size, mode="bilinear", antialias=True)


def _shrunk(frames: Any, sharp_size: Size) -> tuple[_Bytes, _Bytes]:
    """On the host: every frame as spots, and a few at `sharp_size`."""
    sharp_rows = np.linspace(0, len(frames) - 1, _SHARP_FRAMES).round()
    spots, sharp = list[torch.Tensor](), list[torch.Tensor]()
    with reading_pictures(frames, _SCRATCH_PER_BYTE) as picture:
        for row in range(len(frames)):
            stop_if_cancelled()
            batch = picture(row)[None].permute(0, 3, 1, 2)
            shrink = shrink_as_bytes if batch.is_cpu else shrink_as_floats
            spots.append(shrink(batch, (SIDE, SIDE)).permute(0, 2, 3, 1))
            if row in sharp_rows:
                sharp.append(shrink(batch, sharp_size).permute(0, 2, 3, 1))
        # The copies are done when the block ends.
        both = [torch.cat(x).to("cpu", non_blocking=True) for x in (spots, sharp)]
    return both[0].contiguous().numpy(), both[1].contiguous().numpy()


def _highest_in_tiles(values: npt.NDArray[Any]) -> npt.NDArray[Any]:
    """A tile is two blocks each way, and the tiles overlap."""
    for _ in range(2):
        whole = values[: len(values) // _BLOCK_PIXELS * _BLOCK_PIXELS]
        blocks = whole.reshape(-1, _BLOCK_PIXELS, values.shape[1]).max(1)
        values = np.maximum(blocks[1:], blocks[:-1]).T
    return values


def _sharpness(picture: _Bytes) -> float:
    """How much of an edge's height one pixel climbs, at the picture's sharpest edge.

    That does not depend on the light, and one thing in focus is enough. The worse of
    the two directions counts, so that black bars do not pass for detail.
    """
    import cv2

    grey = cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY)
    best = []
    for rows in (grey, cv2.transpose(grey)):
        rises = (
            cv2.absdiff(rows[gap:], rows[:-gap])[: len(rows) - _EDGE_PIXELS]
            for gap in (1, _EDGE_PIXELS)
        )
        step, edge = map(_highest_in_tiles, rises)
        edge = np.maximum(step, edge)
        if edge.max() > 1:
            best.append((step / (edge + float(_FAINT_EDGE))).max())
    return float(min(best, default=0))


def _sharpness_size(source: Size) -> Size:
    """The file's own shape. A picture that the fit has enlarged goes back."""
    scale = min(1, _SHARP_SIDE / max(source))
    height, width = (max(_LEAST_SHARP_SIDE, round(side * scale)) for side in source)
    return height, width


def _planes(spots: _Bytes) -> _Bytes:
    """Y, Cr and Cb, each with every frame."""
    import cv2

    ycc = cv2.cvtColor(spots.reshape(-1, SIDE, 3), cv2.COLOR_RGB2YCrCb)
    return np.array(cv2.split(ycc), np.uint8).reshape(3, -1, SIDE, SIDE)


def _calmed(planes: _Bytes, source: Size) -> _Bytes:
    """A small file's spots are widened. Each would else show one pixel's noise."""
    import cv2

    rows, columns = (max(1, round(_SPOT_PIXELS * SIDE / max(n, SIDE))) for n in source)
    if rows == columns == 1:
        return planes
    pictures = planes.reshape(-1, SIDE, SIDE)
    calm = [cv2.blur(picture, (columns, rows)) for picture in pictures]
    return np.array(calm, np.uint8).reshape(planes.shape)


def measure(
    frames: Any, source: Size | None = None, is_one: bool = False
) -> VideoMeasures:
    """`source` is the file's size. `is_one` says that all rows hold the same frame."""
    source = source or (frames.shape[1], frames.shape[2])
    spots, sharp = _shrunk(frames, _sharpness_size(source))
    fingerprint = Fingerprint.of(planes := _planes(spots), source[0] * source[1])
    planes = _calmed(planes, source)
    light, highest, lowest = planes[0], planes.max(1), planes.min(1)
    highlight = int(highest[0].max()) - min(int(lowest[0].min()), _LIGHTEST_BLACK)
    motion = change = None
    if len(frames) > 1 and not is_one:
        steps = np.maximum(light[1:], light[:-1]) - np.minimum(light[1:], light[:-1])
        motion = round(float(steps.mean()), 2)
        change = round(float((highest - lowest).max()) * gain_for(highlight), 1)
    return VideoMeasures(
        brightness=round(float(light.mean()), 1),
        highlight=float(highlight),
        sharpness=round(max(map(_sharpness, sharp)), 3),
        motion=motion,
        change=change,
        phash=fingerprint.phash(),
        fingerprint=fingerprint.to_text(),
    )


@stage("fit")
@single_threaded()
def with_measures(video: _Video) -> _Video:
    """The video, whose metadata now has its measures.

    Raises:
        ValueError: If a plugin's loader gave something else than RGB frames.

    """
    frames, metadata = video
    shape: Any = getattr(frames, "shape", ())
    is_bytes = getattr(frames, "dtype", None) in (torch.uint8, np.uint8)
    if not (is_bytes and len(shape) == 4 and shape[3] == 3 and all(shape)):
        raise ValueError("measure_video needs a video loader that gives RGB frames.")
    if not isinstance(metadata, TimedMetadata):
        metadata = with_frame_times(metadata, {})
    facts = metadata.report and metadata.report.facts
    source = (facts.height, facts.width) if facts else None
    metadata.measures = measure(frames, source, len(metadata.frame_times) == 1)
    return frames, metadata
