# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Which streams go to NVDEC, and to how large a decoder."""

from dataclasses import replace

import pytest

from vllm.multimodal.loading.fallbacks import BackendRefusal
from vllm.multimodal.video_decoders.job import Job, Sample
from vllm.multimodal.video_decoders.nvdec.capacity import Capacity
from vllm.multimodal.video_decoders.nvdec.colours import with_picture_colours
from vllm.multimodal.video_decoders.nvdec.mpeg import (
    check_mpeg4_packets,
    check_mpeg_job,
)
from vllm.multimodal.video_decoders.planning.index import build_index
from vllm.utils.mem_constants import MiB_bytes

from ..clips import encode


def test_usual_clips_get_one_size_of_decoder_and_large_ones_their_own():
    def built(width, height, card_takes=lambda _: True, **options):
        need = Capacity("h264", 1, 8, width, height, 7)
        capacity = need.with_headroom(266 * MiB_bytes, card_takes, **options)
        assert capacity.covers(need)
        assert not capacity.covers(replace(need, codec="hevc"))
        assert not capacity.covers(replace(need, surfaces=20))
        return capacity.width, capacity.height

    assert built(640, 368) == built(1920, 1088) == built(1088, 1920) == (1920, 1920)
    assert built(1280, 720, is_one_of_many=True) == (1920, 1088)
    assert built(720, 1280, is_one_of_many=True) == (1088, 1920)
    assert built(1440, 1440, is_one_of_many=True) == (1920, 1920)
    rare = Capacity("hevc", 1, 10, 640, 368, 7)
    assert rare.with_headroom(266 * MiB_bytes, lambda _: True) == rare
    assert built(3840, 2160) == (3840, 2160)
    assert built(640, 368, lambda size: size.height < 1100) == (1920, 1088)
    assert built(640, 368, lambda size: size.width < 1100) == (1088, 1920)


@pytest.mark.parametrize(
    ("options", "tool"),
    [
        ({"flags": "+qpel"}, "quarter-pixel motion"),
        ({"flags": "+ildct"}, "interlacing"),
        ({"data_partitioning": 1}, "data partitioning"),
        ({"data_partitioning": 1, "mpeg_quant": 1, "bf": 2}, "data partitioning"),
    ],
)
def test_unusual_mpeg4_is_kept_from_nvdec(options, tool):
    plain = {key: options[key] for key in options.keys() & {"mpeg_quant", "bf"}}
    assert with_picture_colours(build_index(encode("mpeg4", frames=4, **plain)))
    with pytest.raises(BackendRefusal, match=f"MPEG-4 with {tool}"):
        with_picture_colours(build_index(encode("mpeg4", frames=4, **options)))


@pytest.mark.parametrize(
    ("codec", "bf", "near", "far", "cause"),
    [
        ("mpeg4", 0, 14, 15, "far from its keyframe"),
        ("mpeg2video", 0, 14, 15, "far from its keyframe"),
        ("mpeg2video", 1, 27, 29, "far from its keyframe"),
        ("mpeg4", 2, 3, 4, "MPEG-4 with B-frames"),
    ],
)
def test_mpeg_pictures_that_would_drift_are_kept_from_nvdec(
    codec, bf, near, far, cause
):
    index = build_index(encode(codec, g=100, bf=bf, sc_threshold=10**9))

    def check(frame):
        check_mpeg_job(Job(index, lambda t, _: Sample(t.source, [frame], t)))

    check(near)
    with pytest.raises(BackendRefusal, match=cause):
        check(far)


def test_packed_and_empty_mpeg4_pictures_are_kept_from_nvdec():
    picture = b"\0\0\1\xb6" + b"\x55" * 20
    check_mpeg4_packets([picture, picture])
    for odd in (picture * 2, picture[:7], b"\x7f"):
        with pytest.raises(BackendRefusal, match="packed or empty"):
            check_mpeg4_packets([picture, odd])


@pytest.mark.parametrize("codec", ["mpeg1video", "mpeg2video"])
@pytest.mark.parametrize("size", [(168, 160), (176, 152)])
def test_mpeg_whose_size_is_not_whole_blocks_is_kept_from_nvdec(codec, size):
    def check(size):
        index = build_index(encode(codec, "matroska", frames=2, size=size))
        check_mpeg_job(Job(index, lambda t, _: Sample(t.source, [0], t)))

    check((176, 160))
    with pytest.raises(BackendRefusal, match="not whole blocks"):
        check(size)
