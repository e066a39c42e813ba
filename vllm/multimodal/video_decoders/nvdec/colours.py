# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Find the colour tags that FFmpeg would put on a stream's pictures.

The index has the container's tags, but a picture's own headers can overrule them,
by rules that differ between codecs. So FFmpeg decodes one picture to show them.
"""

import threading
from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import av
import numpy as np
from cachetools import LRUCache, cached

from ..base import BackendRefusal
from ..planning.bitstream import ENTRY
from ..planning.container import chroma_location
from ..planning.index import VideoIndex
from ..pyav import create_decoder, to_packet

# Kr and Kb by FFmpeg's colour space. Untagged video is BT.601, as in FFmpeg.
LUMA_WEIGHTS = {
    **dict.fromkeys((2, 5, 6), (0.299, 0.114)),
    1: (0.2126, 0.0722),
    4: (0.30, 0.11),
    7: (0.212, 0.087),
    9: (0.2627, 0.0593),
}


def _key(index: VideoIndex) -> Hashable:
    return index.format, frozenset(index.bitstream.formats)


@cached(LRUCache(256), key=_key, lock=threading.Lock())
def _colours(index: VideoIndex) -> dict[str, Any]:
    number = int(np.argmax(index.flags & ENTRY != 0))
    payload = index.bitstream.headers_before(number)
    payload += index.bitstream.payload(index.read_packets([number])[number])
    try:
        context = create_decoder(index, threads=1)
        frames = context.decode(to_packet(payload)) + context.decode(None)
    except av.FFmpegError:
        frames = []
    if not frames:
        raise BackendRefusal("a first keyframe that gives no picture")
    return {
        "is_interlaced": index.format.is_interlaced or frames[0].interlaced_frame,
        "pix_fmt": frames[0].format.name,
        "colorspace": int(frames[0].colorspace),
        "color_range": int(frames[0].color_range),
        "chroma_location": chroma_location(context),
    }


def with_picture_colours(index: VideoIndex) -> VideoIndex:
    """Clips with the same headers share one answer, so this rarely decodes."""
    format_ = replace(index.format, **_colours(index))
    if format_.is_interlaced:
        raise BackendRefusal("interlaced video")  # NVDEC would deinterlace it.
    if format_.colorspace not in LUMA_WEIGHTS:
        raise BackendRefusal("an unusual colour matrix")
    return replace(index, format=format_)
