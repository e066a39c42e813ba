# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The streams that neither OpenCV nor torchcodec shows rightly on the CPU."""

from vllm.multimodal.loading.fallbacks import BackendRefusal
from vllm.multimodal.sources.byte_source import ByteSource

from ..planning.index import VideoIndex


def check_library_can_show(index: VideoIndex) -> None:
    # They would read all of it.
    if isinstance(index.data, ByteSource):
        raise BackendRefusal("a file that is read in parts")
    if any(part.extent != (0, len(index.data)) for part in index.parts):
        raise BackendRefusal("a file that is joined from several")
    index.require_one_format()
    # They return 8 bits, which is too few to tone-map.
    if index.format.is_hdr:
        raise BackendRefusal("HDR video")
    # They leave FFmpeg to round such a crop down, so that its rows stay aligned.
    if index.header and index.header.crop_origin[0]:
        raise BackendRefusal("a crop on the left")
