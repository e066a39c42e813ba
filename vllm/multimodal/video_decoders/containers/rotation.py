# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Read a stream's rotation from its container, which PyAV 18 does not report.

The result is the 2x2 part of a display matrix, row by row.
"""

import math
import struct
from typing import Any

import numpy as np

from vllm.multimodal.sources.byte_source import Content
from vllm.multimodal.sources.mp4_boxes import find_box, headers_of

from .mp4_table import find_track
from .track_headers import UNREADABLE, elements, matroska_video

Matrix = tuple[float, ...]

_UPRIGHT = (1.0, 0.0, 0.0, 1.0)
# Matroska's element ids (RFC 9559, 5.1).
_PROJECTION, _TYPE, _YAW, _PITCH, _ROLL = 0x7670, 0x7671, 0x7673, 0x7674, 0x7675


def _mp4_matrix(header: memoryview, at: int) -> Any:
    """Version 1 of both headers has three times of 8 bytes, not 4."""
    at += 12 * (header[0] == 1)
    return np.reshape(struct.unpack_from(">9i", header, at), (3, 3))[:2, :2] / 65536


def _of_mp4(file: memoryview, stream: Any) -> Matrix:
    track = _mp4_matrix(find_box(find_track(file, stream.id), b"tkhd"), 40)
    movie = _mp4_matrix(find_box(file, b"moov/mvhd"), 36)
    return tuple((track @ movie).flatten().tolist())


def _angle(projection: memoryview, kind: int) -> float:
    value = next(elements(projection, kind), None)
    return struct.unpack(">f" if len(value) == 4 else ">d", value)[0] if value else 0


def _of_matroska(file: memoryview, stream: Any) -> Matrix:
    video = matroska_video(file, stream)
    projection = next(elements(video, _PROJECTION), video[:0])
    yaw, pitch, roll = (_angle(projection, kind) for kind in (_YAW, _PITCH, _ROLL))
    is_flat = not any(next(elements(projection, _TYPE), b""))
    if not is_flat or pitch or abs(yaw) not in (0, 180):
        return _UPRIGHT
    mirror = -1 if yaw else 1
    cos, sin = math.cos(math.radians(roll)), math.sin(math.radians(roll))
    return (mirror * cos, -mirror * sin, sin, cos)


def stated_matrix(data: Content, stream: Any) -> Matrix | None:
    """None if the container's headers are not where they usually are."""
    is_mp4 = stream.container.format.name.startswith("mov")
    try:
        return (_of_mp4 if is_mp4 else _of_matroska)(headers_of(data), stream)
    except UNREADABLE:
        return None
