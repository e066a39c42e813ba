# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A clip's slots, leases, helpers and errors, with FFmpeg in the place of NVDEC.

These prove nothing about NVDEC itself.
"""

import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import av
import numpy as np
import pytest
import torch

from vllm.multimodal import gpu_ipc_memory
from vllm.multimodal.loading.fallbacks import BackendRefusal
from vllm.multimodal.video_decoders.errors import IndexMismatchError
from vllm.multimodal.video_decoders.job import Job, Sample
from vllm.multimodal.video_decoders.nvdec import clip as clip_module
from vllm.multimodal.video_decoders.nvdec.capacity import Capacity
from vllm.multimodal.video_decoders.nvdec.clip import DecoderChoice, NvdecClip
from vllm.multimodal.video_decoders.nvdec.pool import DecoderPool
from vllm.multimodal.video_decoders.planning.index import build_index
from vllm.multimodal.video_decoders.pyav import to_packet
from vllm.utils.mem_constants import MiB_bytes

from ..clips import decode_all, encode

SLOT = 10 * MiB_bytes
SMALL = Capacity("h264", 1, 8, 192, 160, 4)
LARGE = replace(SMALL, width=400)
OTHER = replace(SMALL, bit_depth=10)
PARAMS = "keyint=10:bframes=2"
WANTED = [5, 15, 15, 25, 35]


class Decoder:
    def __init__(self, rig):
        self.rig = rig

    def pictures(self, payloads, places):
        for place, (label, frame) in enumerate(self.every_picture(payloads)):
            yield label, frame if place in places else None

    def every_picture(self, payloads):
        context = av.CodecContext.create("h264", "r")
        self.rig.on_run()
        for label, payload in payloads:
            packet = to_packet(payload)
            packet.pts = label
            yield from ((frame.pts, frame) for frame in context.decode(packet))
        if self.rig.flushes:
            yield from ((frame.pts, frame) for frame in context.decode(None))

    def surface(self, picture):
        self.rig.mapped += 1
        bgr = picture.to_ndarray(format="bgr24", interpolation="BICUBIC", threads=1)
        return torch.from_numpy(bgr[..., ::-1].copy())


class Rig:
    def __init__(self, slots, pool_mib=64):
        self.pool = DecoderPool(slots, SLOT)
        self.memory = gpu_ipc_memory.MultiModalGPUMemoryPool(int(pool_mib * MiB_bytes))
        gpu_ipc_memory.set_mm_gpu_ipc_pool(self.memory)
        self.built, self.streams, self.mapped, self.flushes = [], [], 0, True
        self.on_run = lambda: None

    def build(self, format_, stream):
        self.streams.append(stream)
        self.built.append(weakref.ref(decoder := Decoder(self)))
        return decoder

    @property
    def alive(self):
        return [decoder() is not None for decoder in self.built]

    def decode(self, wanted=WANTED, need=SMALL, num_bytes=SLOT // 2, **options):
        data = encode(params=PARAMS)
        job = Job(build_index(data), lambda t, _: Sample(t.source, wanted, t))
        frames = torch.zeros(job.shape, dtype=torch.uint8)
        choice = DecoderChoice(need, need, num_bytes)
        try:
            device = torch.device("cpu")
            NvdecClip(
                job, self.pool, self.build, device, frames, choice=choice, **options
            ).decode()
        finally:
            if threading.current_thread() is threading.main_thread():
                self.assert_idle()
        np.testing.assert_array_equal(frames, decode_all(data)[wanted])

    def assert_idle(self):
        assert not self.pool._charged
        assert self.memory.available_bytes == self.memory.total_bytes


@pytest.fixture(autouse=True)
def without_a_gpu(monkeypatch):
    fitter = SimpleNamespace(fit=lambda surface, by_field: surface)
    monkeypatch.setattr(clip_module, "GpuFitter", lambda *_: fitter)
    monkeypatch.setattr(torch.cuda, "Stream", lambda device, priority: [priority])
    monkeypatch.setattr(clip_module, "trim_cache", lambda device: None)
    monkeypatch.setattr(gpu_ipc_memory, "_GLOBAL_POOL", None)


def test_idle_slots_take_a_clips_other_runs_and_only_wanted_pictures_are_read():
    rig = Rig(slots=4)
    rig.on_run = threading.Barrier(4, timeout=60).wait
    rig.decode()
    rig.decode()
    assert rig.alive == [True] * 4
    assert rig.mapped == 2 * len(set(WANTED))


@pytest.mark.parametrize(("options", "priority"), [({}, 0), ({"priority": -3}, -3)])
def test_every_slots_stream_has_the_clips_priority(options, priority):
    rig = Rig(slots=4)
    rig.on_run = threading.Barrier(4, timeout=60).wait
    rig.decode(**options)
    assert rig.streams == [[priority]] * 4


def test_no_helper_starts_without_a_lease():
    rig, leased = Rig(slots=4, pool_mib=0.2), []
    rig.on_run = lambda: leased.append(rig.memory.available_bytes)
    rig.decode()
    assert len(rig.built) == 1
    assert len(leased) == 4 and max(leased) < rig.memory.total_bytes / 2


def test_a_clip_that_no_lease_could_cover_is_refused():
    with pytest.raises(BackendRefusal, match="too large for --mm-ipc-gpu-memory-gb"):
        Rig(slots=1, pool_mib=0.1).decode()


def test_a_larger_decoder_serves_a_smaller_clip_but_not_the_reverse():
    rig = Rig(slots=1)
    for need, built in [(SMALL, 1), (LARGE, 2), (SMALL, 2), (LARGE, 2)]:
        rig.decode(need=need)
        assert rig.alive == [True] * built
    rig = Rig(slots=1)
    rig.decode(need=LARGE)
    rig.decode(need=SMALL)
    assert len(rig.built) == 1


def test_the_longest_idle_decoder_makes_room_before_a_new_one_is_built():
    rig, seen = Rig(slots=1), []
    for need in (OTHER, SMALL, OTHER):
        rig.decode(need=need)
    build = rig.build
    rig.build = lambda *args: (seen.append(rig.alive), build(*args))[1]
    rig.decode(need=LARGE)
    assert seen == [[True, False]]


def test_a_helper_does_not_evict_for_a_short_clip():
    rig = Rig(slots=2)
    rig.decode([5], OTHER, SLOT)
    rig.decode(WANTED, SMALL, SLOT)
    assert rig.alive == [True, True]


def test_a_long_clip_evicts_only_for_decoders_that_it_has_work_for(monkeypatch):
    rig = Rig(slots=4)
    rig.on_run = threading.Barrier(4, timeout=60).wait
    rig.decode(WANTED, OTHER, SLOT)
    rig.on_run = lambda: None
    job = Job(
        build_index(encode(params=PARAMS)), lambda t, _: Sample(t.source, WANTED, t)
    )
    monkeypatch.setattr(clip_module, "_PACKETS_WORTH_A_DECODER", job.work // 2)
    rig.decode(WANTED, SMALL, SLOT)
    assert sum(rig.alive[:4]) == len(rig.built[4:]) == 2


def test_no_decoder_is_built_in_memory_that_is_still_being_freed():
    pool, has_begun, events = DecoderPool(1, 2, 2), threading.Event(), []

    class Large:
        def __del__(self):
            has_begun.set()
            time.sleep(0.2)
            events.append("freed")

    def build(key):
        pool.borrow(key, 1)
        pool.trim(is_building=True)
        events.append("built")

    slot = pool.borrow("large")
    slot.decoder, slot.key = Large(), "large"
    pool.give_back(slot)
    with ThreadPoolExecutor(1) as aside:
        aside.submit(build, "first")
        assert has_begun.wait(60)
        build("second")
    assert events == ["freed", "built", "built"]


def test_clips_in_turn_use_one_stream():
    rig = Rig(slots=4)
    for depth in (8, 10, 12):
        rig.decode([5], replace(SMALL, bit_depth=depth))
    assert len({id(stream) for stream in rig.streams}) == 1 < len(rig.streams)


def test_a_decoder_larger_than_a_slot_leases_its_excess_and_is_not_kept():
    rig, free = Rig(slots=1), []
    rig.on_run = lambda: free.append(rig.memory.available_bytes)
    rig.decode([5], num_bytes=3 * SLOT)
    assert free[0] <= rig.memory.total_bytes - 2 * SLOT
    assert rig.alive == [False]


@pytest.mark.parametrize("failing", ["MainThread", "nvdec"])
def test_an_error_on_any_thread_ends_the_clip_and_destroys_that_decoder(failing):
    rig, both = Rig(slots=2), threading.Barrier(2, timeout=60)

    def fail():
        both.wait()
        if threading.current_thread().name == failing:
            raise BackendRefusal("a damaged picture")

    rig.on_run = fail
    with pytest.raises(BackendRefusal, match="a damaged picture"):
        rig.decode([5, 15])
    assert sorted(rig.alive) == [False, True]
    rig.on_run = lambda: None
    rig.decode()


def test_a_decoder_that_cannot_be_built_leaks_nothing():
    rig = Rig(slots=2)
    rig.build = lambda *_: 1 / 0
    with pytest.raises(ZeroDivisionError):
        rig.decode()


def test_no_helper_starts_once_one_has_failed(monkeypatch):
    rig, started, start = Rig(slots=2), [], threading.Thread.start

    def start_and_finish(helper):
        started.append(helper)
        assert len(started) < 3
        start(helper)
        helper.join()

    rig.build = lambda *_: 1 / 0
    monkeypatch.setattr(threading.Thread, "start", start_and_finish)
    with pytest.raises(ZeroDivisionError):
        rig.decode()
    assert len(started) == 1


def test_a_missing_picture_is_noticed():
    rig = Rig(slots=1)
    rig.flushes = False
    with pytest.raises(IndexMismatchError, match="too few pictures"):
        rig.decode()
    assert rig.alive == [False]


def test_idle_decoders_fill_unleased_memory_until_it_is_leased():
    rig = Rig(slots=1, pool_mib=8)
    rig.pool = DecoderPool(1, SLOT, spare_bytes=lambda: rig.memory.available_bytes)
    for depth in (8, 10, 12, 8, 10, 12):
        rig.decode(need=replace(SMALL, bit_depth=depth))
    assert rig.alive == [True] * 3
    with rig.memory.acquire(4 * MiB_bytes):
        rig.pool.trim()
        assert rig.alive == [False, True, True]


def test_a_clips_own_lease_drives_idle_decoders_out_before_it_decodes():
    rig, seen = Rig(slots=1, pool_mib=18), []
    rig.pool = DecoderPool(1, SLOT, spare_bytes=lambda: rig.memory.available_bytes)
    for need in (SMALL, OTHER):
        rig.decode(need=need)
    rig.on_run = lambda: seen.append(rig.alive)
    rig.decode([5], LARGE, 2 * SLOT)
    assert seen == [[False, True, True]]


@pytest.mark.parametrize(("num_bytes", "running"), [(3, 4), (6, 3), (10, 2)])
def test_as_many_decoders_run_as_fit_in_the_slots_memory(num_bytes, running):
    pool = DecoderPool(2, slot_bytes=10, most=4)
    slots = [pool.borrow_spare(key, True, num_bytes) for key in range(5)]
    assert sum(slot is not None for slot in slots) == running


@pytest.mark.parametrize(
    ("packets", "pool_mib", "running"), [(1, 64, 4), (1, 18, 2), (999, 64, 1)]
)
def test_a_long_clip_leases_memory_for_more_decoders(
    monkeypatch, packets, pool_mib, running
):
    monkeypatch.setattr(clip_module, "_PACKETS_WORTH_A_DECODER", packets)
    rig, free = Rig(slots=1, pool_mib=pool_mib), []
    rig.pool = DecoderPool(1, SLOT, 4, lambda: rig.memory.available_bytes)
    together = threading.Barrier(running, timeout=60)

    def on_run():
        if len(free) < running:
            together.wait()
            free.append(rig.memory.available_bytes)
            together.wait()

    rig.on_run = on_run
    rig.decode(num_bytes=SLOT)
    assert len(rig.built) == running
    assert max(free) <= rig.memory.total_bytes - (running - 1) * SLOT


def test_many_unlike_clips_never_hold_more_than_the_slots_memory():
    rig, most = Rig(slots=3), []
    rig.on_run = lambda: most.append(sum(rig.alive))
    needs = [replace(SMALL, bit_depth=number % 9) for number in range(40)]
    with ThreadPoolExecutor(6) as threads:
        list(threads.map(lambda need: rig.decode(need=need), needs))
    rig.assert_idle()
    assert max(most) == 6
