# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The layer over the driver, as far as it can be judged without one."""

import ctypes
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

from vllm.multimodal.gpu import cuvid
from vllm.multimodal.loading.fallbacks import BackendRefusal
from vllm.multimodal.video_decoders.job import Job, Sample
from vllm.multimodal.video_decoders.nvdec.capacity import Capacity
from vllm.multimodal.video_decoders.nvdec.colours import with_picture_colours
from vllm.multimodal.video_decoders.nvdec.decoder import NvDecoder
from vllm.multimodal.video_decoders.nvdec.mpeg import (
    check_mpeg4_packets,
    check_mpeg_job,
)
from vllm.multimodal.video_decoders.planning.index import build_index
from vllm.utils.mem_constants import MiB_bytes

from ..clips import encode


# As a C compiler lays out the SDK's headers. None: we never allocate it.
@pytest.mark.parametrize(
    ("structure", "size", "field", "offset"),
    [
        (cuvid.DecodeCaps, 88, "height_min", 42),
        (cuvid.VideoFormat, None, "chroma", 40),
        (cuvid.CreateInfo, 176, "output_surfaces", 112),
        (cuvid.ReconfigureInfo, 128, "area", 68),
        (cuvid.ParserParams, 136, "on_display", 64),
        (cuvid.Packet, 32, "stamp", 24),
        (cuvid.PictureParams, None, "is_intra", 60),
        (cuvid.DisplayInfo, 24, "is_progressive", 4),
        (cuvid.MapParams, 264, "stream", 56),
        (cuvid.DecodeStatus, 192, "status", 0),
    ],
)
def test_structures_have_the_sdks_layout(structure, size, field, offset):
    assert size in (None, ctypes.sizeof(structure))
    assert getattr(structure, field).offset == offset


class ScriptedDriver:
    """Decodes each packet into one of two surfaces. Its byte is its status."""

    def __init__(self):
        self.calls, self.statuses, self.width, self.count = [], {}, 192, 0

    def __call__(self, function, *arguments):
        self.calls.append(function)
        last = getattr(arguments[-1], "_obj", None)
        if function == "cuvidCreateVideoParser":
            self.parser = last
        elif function == "cuvidCreateDecoder":
            arguments[0]._obj.value = 1
        elif function == "cuvidGetDecodeStatus":
            last.status = self.statuses[arguments[1]]
        elif function == "cuvidParseVideoData" and last.size:
            self.count += 1
            surface, parser = self.count % 2, self.parser
            sequence = cuvid.VideoFormat(width=self.width, height=160, chroma=1)
            for callback, structure in [
                (parser.on_sequence, sequence),
                (parser.on_decode, cuvid.PictureParams(surface=surface)),
                (parser.on_display, cuvid.DisplayInfo(surface, 1)),
            ]:
                if not callback(None, ctypes.addressof(structure)):
                    raise cuvid.DriverError(function, 999)
            self.statuses[surface] = last.data[0]


@pytest.fixture
def scripted(monkeypatch):
    monkeypatch.setattr(cuvid, "call", driver := ScriptedDriver())
    monkeypatch.setattr(cuvid, "primary_context", lambda _: None)
    stream = SimpleNamespace(device=torch.device("cuda", 0))
    capacity = Capacity("h264", 1, 8, 400, 400, 10)
    decoders = [NvDecoder(build_index(encode()).format, stream, capacity)]

    def decode(*statuses):
        payloads = enumerate(bytes([status]) for status in statuses)
        return [label for label, _ in decoders[0].pictures(payloads)]

    yield driver, decode
    # It is destroyed now, and so never meets the real driver.
    decoders.clear()
    assert "cuvidDestroyDecoder" in driver.calls


@pytest.mark.parametrize("status", cuvid.FAULTY)
@pytest.mark.parametrize("place", range(5))
def test_every_pictures_status_counts_though_none_is_read(scripted, status, place):
    driver, decode = scripted
    assert decode(2, 2, 2, 2, 2) == [0, 1, 2, 3, 4]
    with pytest.raises(BackendRefusal, match="reports as damaged"):
        decode(*(status if number == place else 2 for number in range(5)))
    assert driver.calls.count("cuvidDestroyVideoParser") == 2


@pytest.mark.parametrize(
    ("code", "raised"), [(2, torch.OutOfMemoryError), (1, BackendRefusal)]
)
@pytest.mark.parametrize("failing", ["cuvidCreateDecoder", "cuvidDecodePicture"])
def test_the_drivers_lack_of_memory_is_not_blamed_on_the_file(
    scripted, monkeypatch, failing, code, raised
):
    driver, decode = scripted

    def call(function, *arguments):
        driver(function, *arguments)
        if function == failing:
            raise cuvid.DriverError(function, code)

    monkeypatch.setattr(cuvid, "call", call)
    with pytest.raises(raised, match=failing):
        decode(2)


def test_a_decoder_is_reconfigured_only_for_another_sequence(scripted):
    driver, decode = scripted
    for driver.width in (192, 192, 320):
        decode(2)
    assert driver.calls.count("cuvidCreateDecoder") == 1
    assert driver.calls.count("cuvidReconfigureDecoder") == 1
    driver.width = 416
    with pytest.raises(BackendRefusal, match="change of format"):
        decode(2)


def test_usual_clips_get_one_size_of_decoder_and_large_ones_their_own():
    def built(width, height, card_takes=lambda _: True):
        need = Capacity("h264", 1, 8, width, height, 7)
        capacity = need.with_headroom(266 * MiB_bytes, card_takes)
        assert capacity.covers(need)
        assert not capacity.covers(replace(need, codec="hevc"))
        assert not capacity.covers(replace(need, surfaces=20))
        return capacity.width, capacity.height

    assert built(640, 368) == built(1920, 1088) == built(1088, 1920) == (1920, 1920)
    rare = Capacity("hevc", 1, 10, 640, 368, 7)
    assert rare.with_headroom(266 * MiB_bytes, lambda _: True) == rare
    assert built(3840, 2160) == (3840, 2160)
    assert built(640, 368, lambda size: size.height < 1100) == (1920, 1088)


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
