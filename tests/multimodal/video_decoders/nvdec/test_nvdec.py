# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The NVDEC backend. Tests without the `gpu` mark prove nothing about NVDEC itself."""

import asyncio
import io
import os
import subprocess
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import av
import numpy as np
import pytest
import torch

from vllm import envs
from vllm.config.multimodal import MultiModalConfig
from vllm.multimodal import gpu_ipc_memory
from vllm.multimodal.gpu import cuvid, decoder_memory, nvdec_card
from vllm.multimodal.loading.fallbacks import BackendRefusal
from vllm.multimodal.media import ImageMediaIO, MediaConnector, VideoMediaIO
from vllm.multimodal.prepare.fit import FrameFit, offering_frame_fit
from vllm.multimodal.video import VideoBackend
from vllm.multimodal.video_decoders import nvdec_driver
from vllm.multimodal.video_decoders.job import Job, Sample
from vllm.multimodal.video_decoders.nvdec import backend, checks, trial
from vllm.multimodal.video_decoders.nvdec import backend as nvdec
from vllm.multimodal.video_decoders.nvdec import clip as nvdec_clip
from vllm.multimodal.video_decoders.nvdec.capacity import Capacity
from vllm.multimodal.video_decoders.nvdec.colours import with_picture_colours
from vllm.multimodal.video_decoders.nvdec.driver.backend import DRIVER
from vllm.multimodal.video_decoders.nvdec.driver.decoder import NvDecoder
from vllm.multimodal.video_decoders.nvdec.pool import DecoderPool
from vllm.multimodal.video_decoders.nvdec.trial_clips import TRIAL_CLIPS
from vllm.multimodal.video_decoders.planning.index import build_index
from vllm.platforms import current_platform
from vllm.utils.mem_constants import GiB_bytes, MiB_bytes

from ..clips import assert_close, decode_all, encode, load, remux
from . import gpu_fit_cases

NVDEC = {"backend": "nvdec", "fallback": False}
gpu = pytest.mark.gpu


@pytest.fixture(autouse=True)
def fresh_pools(monkeypatch):
    monkeypatch.setattr(nvdec, "_pool", None)
    monkeypatch.setattr(gpu_ipc_memory, "_GLOBAL_POOL", None)


def drive_with(monkeypatch, **changes):
    monkeypatch.setattr(nvdec_driver, "DRIVER", replace(DRIVER, **changes))


@pytest.fixture
def memory():
    """One API process's share of 2 GiB among four."""
    pool = gpu_ipc_memory.MultiModalGPUMemoryPool(512 * MiB_bytes)
    gpu_ipc_memory.set_mm_gpu_ipc_pool(pool)
    yield pool
    assert pool.available_bytes == pool.total_bytes


@pytest.mark.parametrize(("name", "times"), [("auto", 2), ("nvdec", 2), ("pyav", 1)])
def test_twice_as_many_clips_are_at_hand_for_nvdec(name, times, memory, monkeypatch):
    count, threads = times * envs.VLLM_MEDIA_LOADING_THREAD_COUNT, set()
    all_at_once = threading.Barrier(count)

    def wait_for_the_others(*_):
        threads.add(threading.get_ident())
        all_at_once.wait(60)

    monkeypatch.setattr(MediaConnector, "_load_data_url", wait_for_the_others)
    media_io = VideoMediaIO(ImageMediaIO(), backend=name)
    load = partial(MediaConnector().load_from_url_async, "data:,", media_io)

    async def burst():
        await asyncio.gather(*(load() for _ in range(2 * count)))

    asyncio.run(burst())
    assert len(threads) == count


def test_fit_kernels_in_the_interpreter():
    root = Path(__file__).parents[__package__.count(".") + 1]
    done = subprocess.run(
        [sys.executable, "-m", gpu_fit_cases.__name__],
        cwd=root,
        env={**os.environ, "TRITON_INTERPRET": "1", "CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert str(gpu_fit_cases.CASES[-1]) in done.stdout


@pytest.mark.parametrize("container", ["mp4", "mpegts"])
def test_interlaced_video_is_kept_from_nvdec(container):
    data = encode(container=container, frames=4, params="interlaced=1")
    with pytest.raises(BackendRefusal, match="interlaced"):
        with_picture_colours(build_index(data))


@pytest.mark.parametrize("codec", ["h264", "hevc", "vp8", "vp9", "av1"])
def test_a_change_of_size_is_kept_from_nvdec(codec):
    container = codec if codec in ("h264", "hevc") else "ivf"
    first, second = (
        encode(codec, container, frames=3, size=size) for size in [(192, 160), (96, 80)]
    )
    index = build_index(first + second[32 if container == "ivf" else 0 :])
    assert len(index.frame_packets) == 6
    with pytest.raises(BackendRefusal, match="change of format|codec vp8"):
        checks.check_format(index)


def test_pool_prefers_a_matching_decoder_then_an_empty_slot():
    pool = DecoderPool(2, slot_bytes=10)
    first = pool.borrow("a")
    first.decoder, first.key = (kept := object()), "a"
    pool.give_back(first)
    assert pool.borrow("b").decoder is None
    assert pool.borrow_spare("b", may_replace=False) is None
    assert pool.borrow_spare("a", may_replace=False).decoder is kept


@pytest.mark.parametrize(("num_bytes", "is_kept"), [(10, True), (11, False)])
def test_pool_keeps_only_decoders_that_were_reserved_for(num_bytes, is_kept):
    pool = DecoderPool(1, slot_bytes=10)
    slot = pool.borrow("a")
    slot.decoder, slot.key, slot.num_bytes = object(), "a", num_bytes
    pool.give_back(slot)
    assert (pool.borrow("a").decoder is not None) == is_kept


def test_pool_serves_waiting_clips_in_order():
    pool = DecoderPool(1, slot_bytes=10)
    held, served = pool.borrow("a"), []

    def wait(number):
        slot = pool.borrow("a")
        served.append(number)
        pool.give_back(slot)

    threads = [threading.Thread(target=wait, args=(n,)) for n in range(5)]
    for count, thread in enumerate(threads, 1):
        thread.start()
        while len(pool._queue) < count:
            time.sleep(0.001)
    pool.give_back(held)
    for thread in threads:
        thread.join()
    assert served == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(
    ("engines", "processes", "decoders"), [(7, 1, 7), (7, 2, 4), (7, 8, 2), (0, 1, 2)]
)
def test_default_decoders_follow_the_engines(monkeypatch, engines, processes, decoders):
    monkeypatch.setattr(decoder_memory, "count_engines", lambda: engines)
    assert decoder_memory.default_hw_decoders(processes) == decoders


@pytest.mark.parametrize(("is_cuda", "budget"), [(1, 1), (1, 0), (0, 1)])
def test_auto_reserves_only_with_a_gpu_and_a_budget(monkeypatch, is_cuda, budget):
    def reserved(backend):
        config = MultiModalConfig(
            mm_ipc_gpu_memory_gb=budget,
            media_io_kwargs={"video": {"backend": backend, "hw_decoders": 3}},
        )
        total = 80 * GiB_bytes
        return total - gpu_ipc_memory.reserve_mm_ipc_gpu_memory(total, config)

    monkeypatch.setattr(current_platform, "is_cuda", lambda: bool(is_cuda))
    like = "nvdec" if is_cuda and budget else "opencv"
    assert reserved("auto") == reserved(like)


def test_a_request_cannot_switch_on_the_gpu_or_the_fallback():
    assert VideoMediaIO.merge_kwargs({}, {"backend": "auto"}) == {}
    assert VideoMediaIO.merge_kwargs(NVDEC, {"fallback": True}) == NVDEC
    assert VideoMediaIO.merge_kwargs({"backend": "nvdec"}, NVDEC) == NVDEC


def test_auto_without_a_budget_is_the_cpu():
    frames, metadata = load(encode(), [3, 30], backend="auto", hw_decoders=2)
    assert metadata["video_backend"] == "pyav"
    np.testing.assert_array_equal(frames, decode_all(encode())[[3, 30]])


@pytest.mark.parametrize("options", [{"fallback": "no"}, {"hw_decoders": 0}])
def test_auto_checks_its_options_on_every_machine(options):
    with pytest.raises(ValueError, match=f"{next(iter(options))} must be"):
        VideoBackend.load_bytes(encode(), backend="auto", **options)


@gpu
@pytest.mark.parametrize("case", gpu_fit_cases.CASES, ids=str)
def test_fit_kernels(case):
    gpu_fit_cases.check(*case, "cuda")


@gpu
def test_auto_with_a_budget_is_nvdec(memory):
    assert load(encode(), [3], backend="auto")[1]["video_backend"] == "nvdec"
    assert nvdec._pool.size == max(2, nvdec_card.count_engines())


@gpu
@pytest.mark.parametrize("colorspace", ["unknown", "bt709"])
@pytest.mark.parametrize("size", [(1920, 1080), (3840, 2160)])
def test_large_clips_fit_a_small_pool_and_match_opencv(memory, size, colorspace):
    data = encode(frames=5, size=size, preset="ultrafast", colorspace=colorspace)
    with offering_frame_fit(lambda: FrameFit(lambda *_: (576, 1024), "bicubic")):
        on_gpu = VideoMediaIO(ImageMediaIO(), 3, **NVDEC)
        on_cpu = VideoMediaIO(ImageMediaIO(), 3)
    frames, metadata = on_gpu.load_bytes(data)
    expected, expected_metadata = on_cpu.load_bytes(data)
    assert frames.shape == (3, 576, 1024, 3)
    assert_close(frames, expected)
    assert metadata == {**expected_metadata, "video_backend": "nvdec"}


@gpu
@pytest.mark.parametrize(
    ("make", "options", "cause"),
    [
        (lambda: encode("vp8", "webm"), {}, "codec vp8"),
        (lambda: encode(pix_fmt="yuv422p"), {}, "pixel format yuv422p"),
        (lambda: encode(pix_fmt="yuv444p"), {}, "8-bit 4:4:4 h264 on this GPU"),
        (lambda: encode(size=(32, 32)), {}, "a size outside this GPU's range for h264"),
        (
            lambda: encode("mpeg2video", size=(193, 161)),
            {},
            "MPEG video of an odd width or height",
        ),
        (lambda: encode(params="interlaced=1"), {}, "interlaced video"),
        (
            lambda: encode(),
            {"max_width": 128, "max_height": 128},
            "a size over max_width or max_height",
        ),
    ],
)
def test_fallback_is_named_or_refused(memory, make, options, cause):
    data, wanted = make(), [0, 9, 39]
    frames, metadata = load(data, wanted, backend="nvdec", **options)
    assert metadata["video_backend"] == f"pyav (fallback from nvdec: {cause})"
    np.testing.assert_array_equal(frames, decode_all(data)[wanted])
    with pytest.raises(ValueError, match=cause):
        load(data, wanted, **NVDEC, **options)


@gpu
def test_a_failed_clip_does_not_spoil_the_decoder(memory, monkeypatch):
    data = encode(params="keyint=20:bframes=3")
    everything, rng = decode_all(data), np.random.default_rng(0)
    start = data.index(b"mdat") + 1000

    def check_good_clip():
        frames, _ = load(data, [7, 33], **NVDEC, hw_decoders=1)
        np.testing.assert_array_equal(frames, everything[[7, 33]])

    for _ in range(15):
        damaged = np.frombuffer(data, np.uint8).copy()
        damaged[rng.integers(start, data.index(b"moov") - 8, 40)] = 0
        try:
            load(damaged.tobytes(), [7, 33], **NVDEC, hw_decoders=1)
        except ValueError as error:
            assert "Invalid or unsupported video file" in str(error)
        check_good_clip()

    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(nvdec_clip.GpuFitter, "fit", lambda *_: 1 / 0)
        load(data, [2, 19], **NVDEC, hw_decoders=1)
    check_good_clip()


@gpu
def test_decoders_are_retained_and_share_one_clip(monkeypatch):
    built = []

    def build(*args):
        built.append(weakref.ref(decoder := NvDecoder(*args)))
        return decoder

    drive_with(monkeypatch, build=build)
    for size in [(192, 160), (640, 360), (200, 330), (192, 160)]:
        data, wanted = encode(size=size, params="keyint=10"), [5, 15, 25, 35]
        frames, _ = load(data, wanted, **NVDEC, hw_decoders=3)
        np.testing.assert_array_equal(frames, decode_all(data)[wanted])
    # The first was for the trial, and has given its memory back.
    assert [bool(decoder()) for decoder in built] == [False, True, True, True]


@gpu
@pytest.mark.parametrize(
    "options",
    [
        {"codec": "mpeg1video", "container": "matroska", "bf": 2},
        {"codec": "mpeg2video", "container": "mpegts", "bf": 2},
        {"codec": "mpeg2video", "flags": "+ildct+ilme", "g": 12},
        {"codec": "mpeg4", "g": 12},
        {"codec": "hevc", "pix_fmt": "yuv444p"},
        {"codec": "hevc", "pix_fmt": "yuv444p10le", "size": (193, 161)},
        {"codec": "hevc", "pix_fmt": "yuv420p12le"},
        {"codec": "vp9", "size": (193, 161)},
    ],
    ids=str,
)
def test_nvdec_takes_what_the_card_decodes(memory, options):
    data, wanted = encode(**options), [0, 9, 22, 39]
    assert_close(load(data, wanted, **NVDEC)[0], decode_all(data)[wanted])


@gpu
@pytest.mark.parametrize("skipped", [4, 10])
def test_nvdec_takes_mpeg2_that_begins_inside_a_group(memory, skipped):
    whole = encode("mpeg2video", "mpegts", g=12, bf=2, sc_threshold=10**9)
    data, wanted = remux(whole, "mpegts", skip_packets=skipped), [0, 1, 11, 27]
    assert_close(load(data, wanted, **NVDEC)[0], decode_all(data)[wanted])


@gpu
@pytest.mark.parametrize("codec", ["h264", "hevc"])
def test_a_picture_that_nvdec_conceals_goes_to_the_fallback(memory, codec):
    data = bytearray(encode(codec, size=(640, 360), params="bframes=0"))
    at, size = build_index(bytes(data)).extents[0]
    data[at + size * 3 // 4 : at + size] = b"\xff" * (size - size * 3 // 4)
    _, metadata = load(bytes(data), [9], backend="nvdec")
    assert "NVDEC reports as damaged" in metadata["video_backend"]


@gpu
@pytest.mark.parametrize("codec", ["h264", "hevc", "vp9"])
@pytest.mark.parametrize("size", [(1920, 1088), (1920, 1920), (3840, 2176)])
def test_a_decoder_takes_no_more_memory_than_it_is_charged(codec, size):
    job = Job(build_index(encode(codec)), lambda t, _: Sample(t.source, [3], t))
    capacity, stream = Capacity(codec, 1, 8, *size, 12), torch.cuda.Stream()
    decoders, free = [], []
    for _ in range(3):
        decoders.append(NvDecoder(job.index.format, stream, capacity))
        for _, picture in decoders[-1].pictures(job.payloads(job.runs[0])):
            decoders[-1].surface(picture)
        free.append(torch.accelerator.get_memory_info()[0])
    assert 0 < (free[0] - free[2]) / 2 <= capacity.num_bytes


@gpu
def test_concurrent_clips_of_mixed_formats_get_their_own_frames(memory):
    clips = [
        encode(params="keyint=10:ref=1:bframes=0"),
        encode(params="keyint=10:ref=8:bframes=5"),
        encode(size=(200, 170), params="keyint=10"),
        encode("hevc", params="keyint=10"),
        encode("vp9", g=10),
    ]
    expected = [decode_all(data) for data in clips]

    def check(number):
        wanted, which = [number % 40, 17, 39], number % len(clips)
        frames, _ = load(clips[which], wanted, **NVDEC, hw_decoders=4)
        return np.array_equal(frames, expected[which][wanted])

    with ThreadPoolExecutor(8) as threads:
        assert all(threads.map(check, range(60)))


@gpu
def test_keyframe_sampling():
    data = encode(params="keyint=10")
    options = {**NVDEC, "keyframe_sampling": "nearest"}
    frames, metadata = VideoBackend.load_bytes(data, num_frames=4, **options)
    assert metadata["frames_indices"] == [0, 10, 20, 30]
    np.testing.assert_array_equal(frames, decode_all(data)[::10])


@pytest.mark.parametrize(
    ("code", "cause", "count"),
    [(100, "a GPU that does not say what it decodes", 1), (2, "out of memory", 2)],
)
def test_a_failed_probe_falls_back_and_only_a_lack_of_memory_repeats_it(
    monkeypatch, code, cause, count
):
    probes = []

    def call(function, *_):
        if function == "cuvidGetDecoderCaps":
            probes.append(function)
            raise cuvid.DriverError(function, code)

    monkeypatch.setattr(cuvid, "call", call)
    monkeypatch.setattr(cuvid, "primary_context", lambda _: None)
    for module in (checks, nvdec_card):
        fresh = nvdec_card.cache(nvdec_card.decode_caps.__wrapped__)
        monkeypatch.setattr(module, "decode_caps", fresh)
    drive_with(monkeypatch, load=int)
    monkeypatch.setattr(backend, "_pool", backend.DecoderPool(1, 1))
    for _ in range(2):
        _, metadata = load(encode(), [3], backend="nvdec")
        assert cause in metadata["video_backend"]
    assert len(probes) == count


def test_auto_returns_to_the_card_after_a_lack_of_memory_at_the_first_probe(
    monkeypatch, memory, request
):
    is_full = [True]

    def call(function, *arguments):
        if function == "cuvidGetDecoderCaps":
            if is_full:
                raise cuvid.DriverError(function, 2)
            arguments[0]._obj.num_decoder_engines = 7

    for cached in (nvdec_card.count_engines, nvdec_card.decode_caps):
        cached.cache_clear()
        request.addfinalizer(cached.cache_clear)
    monkeypatch.setattr(cuvid, "call", call)
    monkeypatch.setattr(cuvid, "primary_context", lambda _: None)
    monkeypatch.setattr(nvdec_card.current_platform, "is_cuda", lambda: True)
    monkeypatch.setattr(nvdec_card, "decode_device", lambda: torch.device("cuda", 0))
    monkeypatch.setattr(backend, "decode_device", lambda: torch.device("cuda", 0))
    drive_with(monkeypatch, load=int)

    assert "out of memory" in load(encode(), [3], backend="auto")[1]["video_backend"]
    is_full.clear()
    # The clip is offered to this card again, which decodes no codec.
    assert "on this GPU" in load(encode(), [3], backend="auto")[1]["video_backend"]
    assert backend._pool.size == 7


def aom_clip(tmp_path, options):
    command = "ffmpeg -v error -f lavfi -i testsrc2=320x256:d=0.4 -c:v libaom-av1"
    path = tmp_path / "clip.mkv"
    subprocess.run([*f"{command} -cpu-used 8 {options}".split(), path], check=True)
    return path.read_bytes()


def every_payload(data):
    index = build_index(data)
    job = Job(
        index, lambda t, _: Sample(t.source, list(range(len(index.frame_packets))), t)
    )
    return [p for run in job.runs for p in nvdec_clip.payloads_of(job, run)]


@pytest.mark.parametrize(
    "options",
    [
        "",
        "-usage realtime",
        "-error-resilience default",
        "-aom-params tune-content=screen",
        "-aom-params timing-info=model",
    ],
)
def test_av1_of_one_size_is_fed_whole(tmp_path, options):
    assert len(every_payload(aom_clip(tmp_path, options))) == 10


# SVT-AV1 scales the frames between keyframes, or the keyframes too.
@pytest.mark.parametrize("keyframe_scale", [8, 12])
@pytest.mark.parametrize("tools", ["scm=0", "scm=1"])
def test_av1_that_changes_size_within_a_sequence_is_kept_from_nvdec(
    keyframe_scale, tools
):
    params = f"resize-mode=1:resize-denom=16:resize-kf-denom={keyframe_scale}:{tools}"
    data = encode("av1", frames=6, size=(320, 256), svtav1__params=params)
    with av.open(io.BytesIO(data)) as container:
        assert len({frame.width for frame in container.decode()}) == 2
    with pytest.raises(BackendRefusal, match="change of format"):
        every_payload(data)


@gpu
@pytest.mark.parametrize(("codec", "pix_fmt"), TRIAL_CLIPS)
def test_this_card_passes_the_trial_of_each_kind_that_it_claims(codec, pix_fmt):
    chroma, depth = checks.LAYOUTS[pix_fmt]
    if not nvdec_card.decode_caps(codec, depth, chroma).supported:
        pytest.skip("The card does not decode it.")
    pool = DecoderPool(1, GiB_bytes)
    format_ = replace(build_index(encode()).format, codec=codec, pix_fmt=pix_fmt)
    lend = partial(backend._trial_decoder, DRIVER, format_, pool)
    trial.Trials().require(format_, lend)
    assert pool.borrow_spare("any", may_replace=False).decoder is None


@gpu
def test_a_kind_that_fails_its_trial_goes_to_the_cpu(monkeypatch):
    right = trial.expected_surfaces
    monkeypatch.setattr(trial, "expected_surfaces", lambda *kind: right(*kind)[::-1])
    frames, metadata = load(data := encode(), [3], backend="nvdec")
    assert "unproven on this GPU" in metadata["video_backend"]
    assert_close(frames, decode_all(data)[[3]])
