# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Sample a video by decoding it from its start.

One pass finds the frames that exist, and a second takes the sampled ones.
"""

from collections import deque
from dataclasses import replace

import numpy as np

from vllm.multimodal.loading.stages import note_packets
from vllm.multimodal.prepare.cpu_fit import CpuFitter
from vllm.multimodal.prepare.fit import FrameOutput
from vllm.multimodal.prepare.stream_format import StreamFormat
from vllm.multimodal.sources.byte_source import Content

from ..base import check_frame_pixel_limit
from ..errors import InvalidVideoError
from ..job import Sampler
from ..limits import check_decode_work
from ..result import DecodedVideo
from .every_frame import EveryFrame
from .threads import cpu_threads


def _output_for(
    format_: StreamFormat, first: StreamFormat, output: FrameOutput
) -> FrameOutput:
    """A later part of another size is scaled to the first's."""
    is_same = format_.upright_size == first.upright_size
    return output if is_same or output.filter else replace(output, filter="bicubic")


def decode_sequentially(
    data: Content, sampler: Sampler, tracks: tuple[str, ...] = ()
) -> DecodedVideo:
    video = EveryFrame(data, tracks)

    def check_size(width: int, height: int) -> None:
        check_frame_pixel_limit(width, height)
        check_decode_work(2 * video.packets, width, height, len(data))

    check_size(video.format.width, video.format.height)
    pool = cpu_threads(2 * video.packets * video.format.width * video.format.height)
    pool.run(lambda frames, _: deque(frames, maxlen=0), [video.read(check_size)])
    sample = sampler(video.timeline, video.keyframes)
    output = sample.reserve(video.format)
    frames = np.empty((len(sample.frames), output.height, output.width, 3), np.uint8)

    def take(rows: dict[int, list[int]], threads: int) -> None:
        fitters, last = dict[StreamFormat, CpuFitter](), max(rows)
        for number, (format_, picture) in enumerate(video.read(check_size)):
            if number in rows:
                own = _output_for(format_, video.format, output)
                fitter = fitters.setdefault(format_, CpuFitter(format_, own, frames))
                fitter.fit(picture, rows[number])
            if number == last:
                return
        raise InvalidVideoError("it decodes differently each time")

    pool.run(take, [sample.rows])
    note_packets(video.packets, video.packets, sample.context)
    return sample.result(frames, "pyav")
