# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""What the index says of a file, and what bad files and limits lead to."""

import contextlib
import random

import numpy as np
import pytest

from vllm.multimodal.sources.demuxing import demux
from vllm.multimodal.video_decoders.bitstreams.base import BitstreamError
from vllm.multimodal.video_decoders.containers.describe import HAS_PYAV_19, format_of
from vllm.multimodal.video_decoders.containers.mp4_table import read_sample_table
from vllm.multimodal.video_decoders.containers.opening import open_video
from vllm.multimodal.video_decoders.planning import packets as packets_module
from vllm.multimodal.video_decoders.planning.index import BITSTREAMS, build_index

from ..clips import encode, remux

SLOWING = (*range(0, 1200, 40), *range(1200, 4200, 300))


@pytest.mark.parametrize("rate", [10, 25, 50])
@pytest.mark.parametrize("codec", ["h264", "hevc"])
@pytest.mark.parametrize("container", ["mp4", "matroska", "mpegts", "mpeg", "bare"])
def test_a_constant_rate_is_exact(container, codec, rate):
    data = encode(codec, codec if container == "bare" else container, rate=rate)
    timeline = build_index(data).timeline
    assert timeline.source == (40, rate, 40 / rate)
    assert timeline.is_even


def test_a_constant_rate_is_exact_in_flv():
    assert build_index(encode(container="flv")).timeline.source == (40, 25.0, 1.6)


def test_a_bare_stream_does_not_take_a_clock_for_its_rate():
    assert build_index(encode(container="h264", times=SLOWING)).timeline.fps == 25


@pytest.mark.parametrize(
    ("make", "is_plain"),
    [
        (lambda: encode(params="keyint=12:bframes=3:open-gop=1"), True),
        (lambda: encode(bf=0, times=SLOWING), True),
        (lambda: encode(times=SLOWING, movflags="negative_cts_offsets"), True),
        (lambda: encode("hevc", "mov", params="keyint=12"), True),
        (lambda: encode(params="slices=4:aud=1:repeat-headers=1:keyint=9"), True),
        (lambda: encode("vp9"), True),
        (lambda: remux(encode(g=12), "mp4", hide_frames=5), False),
        (lambda: remux(encode(g=12), "mp4", hide_frames=12), False),
        (lambda: encode(g=12, movflags="frag_keyframe"), False),
    ],
)
def test_the_sample_table_says_what_the_demuxer_says(make, is_plain, monkeypatch):
    with open_video(make()) as stream:
        assert (read_sample_table(make(), stream) is not None) == is_plain
    quick = build_index(make())
    monkeypatch.setattr(packets_module, "read_sample_table", lambda *_: None)
    slow = build_index(make())
    for name in ("flags", "ranks", "frame_packets", "extents"):
        np.testing.assert_array_equal(getattr(quick, name), getattr(slow, name))
    np.testing.assert_array_equal(quick.timeline.times, slow.timeline.times)
    assert quick.timeline.source == slow.timeline.source
    assert quick.timeline.start == slow.timeline.start


@pytest.mark.skipif(not HAS_PYAV_19, reason="PyAV 18 needs the file too")
def test_a_stream_alone_gives_its_format():
    data = encode()
    with open_video(data) as stream:
        assert format_of(stream) == format_of(stream, data)


def test_repeated_headers_cannot_fill_memory():
    parser, packet = BITSTREAMS["h264"](b""), memoryview(b"\0\0\1\x68\xce\x38" * 4000)
    with pytest.raises(BitstreamError, match="too many headers"):
        for number in range(300):
            parser.scan(number, packet, False)


def mutate(data, rng):
    damaged = bytearray(data)
    for _ in range(rng.choice([1, 3, 20])):
        # Headers lie at either end.
        reach = rng.choice([8, 64, 1024, len(data)])
        at = rng.randrange(min(reach, len(data))) * rng.choice([1, -1])
        damaged[at] = rng.choice([0, 1, 255, rng.randrange(256)])
    return bytes(damaged[: rng.choice([len(data), rng.randrange(len(data)) + 1])])


FUZZED = [
    ("h264", "mp4"),
    ("h264", "mpegts"),
    ("hevc", "mp4"),
    ("hevc", "hevc"),
    ("vp8", "webm"),
    ("vp9", "webm"),
    ("av1", "mp4"),
]


@pytest.mark.parametrize(("codec", "container"), FUZZED)
def test_fuzzed_packets_raise_only_bitstream_errors(codec, container, fuzz_scale):
    with open_video(encode(codec, container, frames=6)) as stream:
        extradata = stream.codec_context.extradata or b""
        packets = [bytes(packet) for packet in demux(stream)]
    rng, scanned = random.Random(0), 0
    for _ in range(1500 * fuzz_scale):
        with contextlib.suppress(BitstreamError):
            is_damaged = extradata and rng.random() < 0.3
            parser = BITSTREAMS[codec](
                mutate(extradata, rng) if is_damaged else extradata
            )
            for number, packet in enumerate(packets[:2]):
                view = memoryview(mutate(packet, rng))
                assert 0 <= parser.scan(number, view, rng.random() < 0.8) < 256
                parser.headers_before(number) + parser.payload(view)
                scanned += 1
    assert scanned > 100
