# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The format that the index reads from headers is that of FFmpeg's pictures."""

import contextlib
import io
import random

import av
import numpy as np
import pytest
import regex as re

from vllm.multimodal.prepare.stream_format import Orientation
from vllm.multimodal.sources.demuxing import HEADER_CODECS
from vllm.multimodal.video_decoders.bitstreams.base import BitstreamError
from vllm.multimodal.video_decoders.containers import describe, rotation
from vllm.multimodal.video_decoders.containers.describe import HAS_PYAV_19
from vllm.multimodal.video_decoders.containers.opening import open_video
from vllm.multimodal.video_decoders.nvdec.colours import with_picture_colours
from vllm.multimodal.video_decoders.planning import picture_format
from vllm.multimodal.video_decoders.planning.index import build_index

from ..backends import CPU_BACKENDS
from ..clips import encode, load

TAGS = {"color_primaries": "bt709", "color_trc": "bt709", "colorspace": "bt709"}
BUFFERED = "vbv-maxrate=900:vbv-bufsize=900"
COMMON = [
    {},
    {"size": (198, 166), "color_range": "pc", **TAGS},
]
DEEP = {"pix_fmt": "yuv420p10le", "colorspace": "bt2020nc"}
CASES = [
    *((codec, options) for codec in HEADER_CODECS for options in COMMON),
    *((codec, DEEP) for codec in ("h264", "hevc", "av1")),
    ("h264", {"profile": "baseline"}),
    ("h264", {"pix_fmt": "yuv422p", "size": (198, 165)}),
    ("h264", {"pix_fmt": "yuv444p", "size": (197, 165), "color_range": "pc"}),
    ("h264", {"params": "cqm=jvt:sar=17/13:overscan=show:chromaloc=2"}),
    ("h264", {"params": f"nal-hrd=vbr:{BUFFERED}:pic-struct=1", **TAGS}),
    ("h264", {"params": f"nal-hrd=vbr:{BUFFERED}:interlaced=1"}),
    ("h264", {"params": "fake-interlaced=1", "size": (192, 168)}),
    ("h264", {"params": "crop-rect=6,4,2,8"}),
    ("hevc", {"pix_fmt": "yuv444p", "size": (197, 165), "color_range": "pc"}),
    ("hevc", {"pix_fmt": "yuv422p12le"}),
    ("hevc", {"params": "scaling-list=default:sar=2:chromaloc=2", **TAGS}),
    ("hevc", {"params": "temporal-layers=3:bframes=3", **TAGS}),
    ("hevc", {"params": f"hrd=1:{BUFFERED}", **TAGS}),
    ("vp9", {"size": (197, 165), "pix_fmt": "yuv444p"}),
    ("vp9", {"pix_fmt": "yuv440p", "color_range": "pc"}),
]


def first_picture(data):
    with av.open(io.BytesIO(data)) as container:
        stream = container.streams.video[0]
        stream.codec_context.options = {"flags": "+unaligned"}
        frame = next(container.decode(stream))
        return frame, describe.chroma_location(stream.codec_context)


def assert_describes(format_, data):
    frame, location = first_picture(data)
    assert (format_.width, format_.height) == (frame.width, frame.height)
    assert format_.pix_fmt == frame.format.name
    assert format_.colorspace == frame.colorspace
    assert (format_.color_range == 2) == (frame.color_range == 2)
    assert format_.is_interlaced == frame.interlaced_frame
    assert not HAS_PYAV_19 or format_.chroma_location == location


@pytest.mark.parametrize("container", ["mp4", "matroska"])
@pytest.mark.parametrize(("codec", "options"), CASES, ids=str)
def test_headers_give_the_format_of_the_pictures(codec, options, container):
    if options.get("pix_fmt") == "yuv440p":
        container = "webm"  # MP4 cannot describe this layout.
    data = encode(codec, container, frames=4, **options)
    index = build_index(data)
    assert index.header is not None
    assert_describes(index.format, data)


@pytest.mark.parametrize("codec", [*HEADER_CODECS, "mpeg2video"])
@pytest.mark.parametrize("is_tagged", [True, False])
def test_a_container_that_contradicts_its_stream(codec, is_tagged):
    data = encode(codec, frames=2, **(TAGS if is_tagged else {}))
    colours = b"colrnclx\0\7\0\7\0\7\x80"
    if is_tagged:
        data, count = re.subn(rb"(?s)colrnclx.{7}", lambda _: colours, data)
    else:
        # Its bit rate box has room for a colour box.
        data, count = re.subn(rb"(?s)btrt.{11}", lambda _: colours, data)
    assert count == 1
    assert_describes(with_picture_colours(build_index(data)).format, data)


@pytest.mark.parametrize("codec", HEADER_CODECS)
@pytest.mark.parametrize("container", ["mp4", "matroska"])
def test_indexing_decodes_no_picture(codec, container, monkeypatch):
    data = encode(codec, container, frames=4, matrix=(0, 1, -1, 0))
    real_open, opened = av.open, []

    def watched_open(*args, **kwargs):
        file = real_open(*args, **kwargs)
        # FFmpeg knows the pixel format only once it has opened a decoder.
        opened.append(file.streams.video[0].codec_context.pix_fmt)
        return file

    monkeypatch.setattr(av, "open", watched_open)
    monkeypatch.setattr(av, "CodecContext", None)
    index = with_picture_colours(build_index(data))
    assert index.format.orientation == Orientation(transpose=True, flip_x=True)
    assert opened == [None]


@pytest.mark.parametrize("container", ["mp4", "matroska"])
@pytest.mark.parametrize("x", [1, -1])
@pytest.mark.parametrize("y", [1, -1])
@pytest.mark.parametrize("is_transposed", [True, False])
def test_the_containers_rotation_is_ffmpegs(container, x, y, is_transposed):
    matrix = (0, x, y, 0) if is_transposed else (x, 0, 0, y)
    data = encode(container=container, frames=2, matrix=matrix)
    with open_video(data) as stream:
        stated = rotation.stated_matrix(data, stream)
    decoded = describe._first_pictures_matrix(data, 0)
    assert Orientation.nearest(*stated) == Orientation.from_display_matrix(decoded)
    assert Orientation.nearest(*stated) == Orientation.nearest(*matrix)


@pytest.mark.parametrize("backend", CPU_BACKENDS)
@pytest.mark.parametrize("crop", [(6, 4, 2, 8), (16, 0, 0, 0), (0, 4, 0, 0)])
def test_a_crop_in_the_header_is_exact(backend, crop):
    left, top, right, bottom = crop
    params = "qp=0:crop-rect={},{},{},{}"
    whole, _ = load(encode(params=params.format(0, 0, 0, 0)), [3], backend="pyav")
    frames, _ = load(encode(params=params.format(*crop)), [3], backend=backend)
    expected = whole[:, top : 160 - bottom, left : 192 - right]
    np.testing.assert_array_equal(frames, expected)


@pytest.mark.parametrize("codec", HEADER_CODECS)
def test_fuzzed_headers_raise_only_bitstream_errors(codec, fuzz_scale):
    (header,) = build_index(encode(codec, frames=2, **TAGS)).bitstream.formats
    rng, read = random.Random(0), 0
    for _ in range(2000 * fuzz_scale):
        damaged = bytearray(header)
        # VP9's fields have been taken apart already, so only its size can be any.
        damaged[rng.randrange(4 * (codec == "vp9"), len(header))] = rng.randrange(256)
        with contextlib.suppress(BitstreamError):
            assert picture_format._READERS[codec](bytes(damaged)).width > 0
            read += 1
    assert read > 100
