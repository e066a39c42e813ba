# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The layer over the driver, as far as it can be judged without one."""

import ctypes as C
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from vllm.multimodal.gpu import cuvid
from vllm.multimodal.loading.fallbacks import BackendRefusal
from vllm.multimodal.video_decoders.nvdec.capacity import Capacity
from vllm.multimodal.video_decoders.nvdec.driver import decoder, structures
from vllm.multimodal.video_decoders.planning.index import build_index

from ..clips import encode

SOUND, ROWS, PITCH = 2, 240, 512


# As a C compiler lays out the SDK's headers. None: we never allocate it.
@pytest.mark.parametrize(
    ("structure", "size", "field", "offset"),
    [
        (cuvid.DecodeCaps, 88, "height_min", 42),
        (structures.VideoFormat, None, "chroma", 40),
        (structures.CreateInfo, 176, "output_surfaces", 112),
        (structures.ReconfigureInfo, 128, "area", 68),
        (structures.ParserParams, 136, "on_display", 64),
        (structures.Packet, 32, "stamp", 24),
        (structures.PictureParams, None, "is_intra", 60),
        (structures.DisplayInfo, 24, "is_progressive", 4),
        (structures.MapParams, 264, "stream", 56),
        (structures.DecodeStatus, 192, "status", 0),
    ],
)
def test_structures_have_the_sdks_layout(structure, size, field, offset):
    assert size in (None, C.sizeof(structure))
    assert getattr(structure, field).offset == offset


class ScriptedDriver:
    """Its packets are one byte, which fills the picture and is its status too.

    It decodes into four surfaces in turn, and shows each picture `delay` packets later.
    """

    current = None

    def __init__(self):
        self.calls, self.failing, self.bytes_in, self.waiting = [], {}, {}, []
        self.width, self.delay, self.surfaces, self.count = 192, 0, 4, 0
        self.picture = {"is_intra": 1}
        self.mapped = np.zeros((ROWS, PITCH), np.uint8)

    def cuvidCreateVideoParser(self, _, params, *rest):
        self.parser = structures.ParserParams.from_address(params)

    def cuvidCreateDecoder(self, handle, *_):
        C.c_void_p.from_address(handle).value = 1

    def cuvidGetDecodeStatus(self, _, surface, result, *rest):
        C.c_int.from_address(result).value = self.bytes_in[surface & 0xFF]

    def cuvidMapVideoFrame64(self, _, surface, address, pitch, *rest):
        self.mapped[:] = self.bytes_in[surface & 0xFF]
        C.c_uint64.from_address(address).value = self.mapped.ctypes.data
        C.c_uint.from_address(pitch).value = PITCH

    def cuMemcpyDtoDAsync_v2(self, target, source, size, *_):
        C.memmove(target, source, size)

    def cuvidParseVideoData(self, _, address, *rest):
        packet, parser = structures.Packet.from_address(address), self.parser

        def tell(callback, structure):
            return callback(parser.user_data, C.addressof(structure))

        if packet.size:
            self.count += 1
            surface, area = self.count % self.surfaces, (0, 0, self.width, 160)
            sequence = structures.VideoFormat(
                width=self.width, height=160, chroma=1, area=area
            )
            picture = structures.PictureParams(surface=surface, **self.picture)
            if not (
                tell(parser.on_sequence, sequence) and tell(parser.on_decode, picture)
            ):
                return 999
            self.bytes_in[surface] = packet.data[0]
            self.waiting.append(surface)
        while len(self.waiting) > (self.delay if packet.size else 0):
            if not tell(
                parser.on_display, structures.DisplayInfo(self.waiting.pop(0), 1)
            ):
                return 999


@cache
def entry_point(name):
    """The same for every test, so that the loop is compiled once."""

    @C.CFUNCTYPE(C.c_int, *[C.c_int64] * 5)
    def function(*arguments):
        driver = ScriptedDriver.current
        driver.calls.append(name)
        code = getattr(driver, name, lambda *_: 0)(*arguments)
        return driver.failing.get(name, code or 0)

    return C.cast(function, C.CFUNCTYPE(C.c_int))


@pytest.fixture
def driver(monkeypatch):
    monkeypatch.setattr(ScriptedDriver, "current", driver := ScriptedDriver())
    monkeypatch.setattr(cuvid, "entry_point", entry_point)
    monkeypatch.setattr(cuvid, "primary_context", lambda _: None)
    stream = SimpleNamespace(device=torch.device("cpu"), cuda_stream=0)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda _: stream)
    monkeypatch.setattr(decoder, "surface_at", lambda *_: driver.mapped)
    capacity = Capacity("h264", 1, 8, 400, 400, 10)
    driver.decoder = decoder.NvDecoder(build_index(encode()).format, stream, capacity)
    yield driver
    # It is destroyed now, and so never meets the real driver.
    driver.decoder.close()
    assert "cuvidDestroyDecoder" in driver.calls


def packets(values):
    return enumerate(bytes([value]) for value in values)


def decode(driver, *statuses):
    return [label for label, _ in driver.decoder.pictures(packets(statuses), [])]


@pytest.mark.parametrize("status", structures.FAULTY)
@pytest.mark.parametrize("place", range(7))
def test_every_pictures_status_counts_though_none_is_read(driver, status, place):
    assert decode(driver, *[SOUND] * 7) == list(range(7))
    with pytest.raises(BackendRefusal, match="reports as damaged"):
        decode(driver, *(status if number == place else SOUND for number in range(7)))
    assert driver.calls.count("cuvidDestroyVideoParser") == 2


def test_a_card_that_tells_no_status_still_decodes(driver):
    driver.failing["cuvidGetDecodeStatus"] = cuvid.NOT_SUPPORTED
    assert decode(driver, *[SOUND] * 7) == list(range(7))


@pytest.mark.parametrize("delay", [0, 3])
@pytest.mark.parametrize("places", [None, [0], [1, 2, 31, 32, 1500], [2097, 2099]])
def test_wanted_pictures_are_read_before_their_surface_is_reused(driver, delay, places):
    driver.delay, values = delay, [10 + number % 200 for number in range(2100)]
    labels, wanted = [], range(len(values)) if places is None else places
    for label, picture in driver.decoder.pictures(packets(values), places):
        labels.append(label)
        if label in wanted:
            assert driver.decoder.surface(picture)[0, 0] == values[label]
    assert labels == list(range(len(values)))
    for call in ("cuvidMapVideoFrame64", "cuvidUnmapVideoFrame64"):
        assert driver.calls.count(call) == len(wanted)


def test_a_picture_that_has_gone_by_cannot_be_read(driver):
    with pytest.raises(BackendRefusal, match="out of turn"):
        for _, picture in driver.decoder.pictures(packets([SOUND] * 9), [8]):
            driver.decoder.surface(picture)


@pytest.mark.parametrize("delay", [0, 3])
@pytest.mark.parametrize("room", [0, 2 * ROWS * PITCH, 7 * ROWS * PITCH + 9, 24 << 20])
def test_every_picture_is_reduced_in_batches(driver, monkeypatch, delay, room):
    monkeypatch.setattr(decoder, "BATCH_BYTES", room)
    monkeypatch.setattr(decoder, "_MOST_ALIGNMENT", PITCH - 192)
    driver.delay, values, sizes = delay, range(10, 110), []

    def corner(surfaces):
        assert surfaces.shape[1:] == (ROWS, 192)
        sizes.append(len(surfaces))
        return surfaces[:, -1, -1].clone()

    found = driver.decoder.reduced(packets(values), corner)
    assert [(label, int(value)) for label, value in found] == list(enumerate(values))
    assert max(sizes) == min(32, max(1, room // (ROWS * PITCH)))


def test_a_field_is_refused(driver):
    driver.picture["is_field"] = 1
    with pytest.raises(BackendRefusal, match="interlaced"):
        decode(driver, SOUND)


@pytest.mark.parametrize(
    ("code", "raised"), [(2, torch.OutOfMemoryError), (1, BackendRefusal)]
)
@pytest.mark.parametrize(
    "failing", ["cuvidCreateDecoder", "cuvidDecodePicture", "cuvidGetDecodeStatus"]
)
def test_the_drivers_lack_of_memory_is_not_blamed_on_the_file(
    driver, failing, code, raised
):
    driver.failing[failing] = code
    with pytest.raises(raised, match=failing):
        decode(driver, SOUND)


def test_a_decoder_is_reconfigured_only_for_another_sequence(driver):
    for driver.width in (192, 192, 320):
        decode(driver, SOUND)
    assert driver.calls.count("cuvidCreateDecoder") == 1
    assert driver.calls.count("cuvidReconfigureDecoder") == 1
    driver.width = 416
    with pytest.raises(BackendRefusal, match="change of format"):
        decode(driver, SOUND)
