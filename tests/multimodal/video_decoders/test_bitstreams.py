# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""What a packet's own header says of it, beside what FFmpeg's decoder does."""

import io

import av
import pytest

from vllm.multimodal.video_decoders.bitstreams.base import DISPOSABLE, ENTRY
from vllm.multimodal.video_decoders.bitstreams.nal import H264Bitstream, HevcBitstream
from vllm.multimodal.video_decoders.bitstreams.vpx import (
    Av1Bitstream,
    Vp8Bitstream,
    Vp9Bitstream,
)

from .clips import encode

PARSERS = {
    "h264": H264Bitstream,
    "hevc": HevcBitstream,
    "vp8": Vp8Bitstream,
    "vp9": Vp9Bitstream,
    "av1": Av1Bitstream,
}


def scan(codec, container):
    """A fresh decoder, the packets, and their flags. Each is said to be a keyframe."""
    stream = container.streams.video[0]
    parser = PARSERS[codec](stream.codec_context.extradata or b"")
    packets = [packet for packet in container.demux(stream) if packet.size]
    flags = [parser.scan(n, memoryview(p), True) for n, p in enumerate(packets)]
    return stream.codec_context, packets, flags


@pytest.mark.parametrize("codec", PARSERS)
def test_only_true_keyframes_are_entries(codec):
    with av.open(io.BytesIO(encode(codec, "matroska", g=12))) as container:
        _, packets, flags = scan(codec, container)
    assert [bool(f & ENTRY) for f in flags] == [p.is_keyframe for p in packets]
    assert 2 < sum(p.is_keyframe for p in packets) < 6


@pytest.mark.parametrize("codec", ["h264", "hevc"])
def test_no_picture_changes_without_the_disposable_ones(codec):
    def pictures(left_out):
        data = encode(codec, params="bframes=3:b-adapt=0")
        with av.open(io.BytesIO(data)) as container:
            decoder, packets, flags = scan(codec, container)
            kept = [p for p, f in zip(packets, flags) if not f & left_out]
            frames = [frame for p in [*kept, None] for frame in decoder.decode(p)]
            return {(frame.pts, frame.to_ndarray().tobytes()) for frame in frames}

    assert set() < pictures(DISPOSABLE) < pictures(0)
