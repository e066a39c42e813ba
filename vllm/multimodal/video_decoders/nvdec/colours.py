# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Whether the GPU can give a stream's pictures the colours that FFmpeg would."""

from dataclasses import replace

import numpy as np

from vllm.multimodal.loading.fallbacks import BackendRefusal
from vllm.multimodal.prepare.colour_tags import LUMA_WEIGHTS

from ..bitstreams.base import ENTRY
from ..planning.index import VideoIndex
from .checks import MPEG_CODECS
from .mpeg import mpeg_format


def with_picture_colours(index: VideoIndex) -> VideoIndex:
    """The index, with the tags of the pictures' own headers. It decodes nothing."""
    format_ = index.format
    if format_.codec in MPEG_CODECS:
        number = int(np.argmax(index.flags & ENTRY != 0))
        keyframe = index.bitstream.extradata + index.read_packets([number])[number]
        format_ = mpeg_format(format_, keyframe)
    elif index.header is None:
        raise BackendRefusal("a sequence header that does not settle its format")
    # Only in MPEG-2 do all decoders agree on which pictures are interlaced.
    if format_.is_interlaced and format_.codec != "mpeg2video":
        raise BackendRefusal("interlaced video")
    if format_.colorspace not in LUMA_WEIGHTS:
        raise BackendRefusal("an unusual colour matrix")
    return replace(index, format=format_)
