# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A server with no media option decodes on the GPU, in what its KV cache can spare."""

import asyncio
import io
from dataclasses import asdict
from types import SimpleNamespace
from unittest.mock import Mock

import pybase64 as base64
import pytest
import torch
from PIL import Image

from vllm.config import ModelConfig, VllmConfig
from vllm.engine.arg_utils import EngineArgs
from vllm.multimodal import gpu_ipc_memory
from vllm.multimodal.gpu import device
from vllm.multimodal.gpu.default_share import DefaultShare, share_within
from vllm.multimodal.image_decoders import nvjpeg
from vllm.multimodal.loading.context import MediaContext, current_context
from vllm.multimodal.media import MediaConnector, connector, default_config, default_gpu
from vllm.multimodal.video_decoders import auto
from vllm.renderers import ChatParams
from vllm.renderers.registry import renderer_from_config
from vllm.usage.usage_lib import UsageContext
from vllm.utils.mem_constants import GiB_bytes, MiB_bytes
from vllm.v1.engine import media_default
from vllm.v1.kv_cache_interface import KVCacheConfig
from vllm.v1.worker.worker_base import CompilationTimes

from ..tiny_models import write_model
from ..video_decoders.clips import data_url, encode

BOTH = ("video", "image")
SHARE = DefaultShare(2, True, 512, 512, "the KV cache can spare 3 GiB")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    write_model("Qwen3VL", folder := tmp_path_factory.mktemp("model"))
    return str(folder)


def test_a_smaller_allowance_gets_fewer_decoders_and_never_too_much():
    allowances = range(0, 9 * GiB_bytes, 50 * MiB_bytes)
    shares = [
        share_within(most, 7, BOTH, True) or DefaultShare() for most in allowances
    ]
    assert all(share.num_bytes <= most for share, most in zip(shares, allowances))
    decoders = [share.decoders for share in shares]
    assert decoders == sorted(decoders) and set(decoders) == set(range(8))
    assert shares[-1].decodes_images and shares[-1].arena_mib


def test_nothing_is_set_aside_for_what_is_of_no_use():
    images = share_within(80 * GiB_bytes, 7, ["image"], True)
    video = share_within(80 * GiB_bytes, 7, ["video"], False)
    assert (images.modalities, images.decoders) == ({"image"}, 0)
    assert (video.modalities, video.arena_mib) == ({"video"}, 0)
    assert share_within(80 * GiB_bytes, 0, ["video"], True) is None


def offered(model, monkeypatch, context=UsageContext.OPENAI_API_SERVER, **options):
    monkeypatch.setattr(
        default_config, "current_platform", SimpleNamespace(is_cuda=lambda: True)
    )
    options = {"distributed_executor_backend": "uni", "max_model_len": 512} | options
    config = EngineArgs(model, **options).create_engine_config(context)
    mm_config = config.model_config.multimodal_config
    return mm_config.mm_gpu_default, mm_config.mm_tensor_ipc


def video(**options):
    return {"media_io_kwargs": {"video": options}}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, ("at_start", "torch_shm")),
        (video(fps=1), ("at_start", "torch_shm")),
        ({"mm_tensor_ipc": "direct_rpc"}, ("at_start", "direct_rpc")),
        ({"distributed_executor_backend": "mp"}, ("at_start", "direct_rpc")),
        ({"mm_ipc_gpu_memory_gb": 0}, ("off", "direct_rpc")),
        ({"num_gpu_blocks_override": 64}, ("off", "direct_rpc")),
        ({"language_model_only": True}, ("off", "direct_rpc")),
        (video(backend="pyav"), ("off", "direct_rpc")),
        (video(frame_recovery=True), ("off", "direct_rpc")),
        (
            {"media_io_kwargs": {"image": {"image_backend": "pil"}}},
            ("off", "direct_rpc"),
        ),
    ],
    ids=str,
)
def test_the_default_yields_to_every_option(model, monkeypatch, options, expected):
    monkeypatch.setenv("VLLM_WORKER_MULTIPROC_METHOD", "spawn")
    monkeypatch.setattr(
        "vllm.platforms.cpu.CpuPlatform.check_and_update_config", lambda *_: None
    )
    assert offered(model, monkeypatch, **options) == expected


def test_a_program_that_forks_starts_cuda_only_for_media(model, monkeypatch):
    monkeypatch.setenv("VLLM_WORKER_MULTIPROC_METHOD", "fork")
    monkeypatch.setattr(
        "vllm.platforms.cpu.CpuPlatform.check_and_update_config", lambda *_: None
    )
    found = offered(model, monkeypatch, UsageContext.LLM_CLASS)
    assert found == ("on_first_use", "direct_rpc")


def with_default(model, when="at_start", share=None, **options):
    config = VllmConfig(model_config=ModelConfig(model, **options))
    mm_config = config.model_config.multimodal_config
    mm_config.mm_gpu_default, mm_config.mm_has_default_arena = when, True
    mm_config.mm_default_share = share and asdict(share)
    return config


def given_up(config, mib, request_mib=100, engines=7):
    """Of a cache in blocks of 1 MiB: how many go, and the share that is noted."""
    group = SimpleNamespace(
        host_resident=False, max_allocated_blocks_per_request=lambda _: request_mib
    )
    stage = SimpleNamespace(bytes_per_block=MiB_bytes)
    cache = KVCacheConfig(2 * mib, [], [group], pipeline_stages=(stage,))
    measured = [CompilationTimes(0, 0, mib)]
    media_default.leave_room_for_media(config, cache, measured, lambda _: [engines])
    share = DefaultShare(**config.model_config.multimodal_config.mm_default_share)
    return mib - min(mib, cache.num_blocks), share


@pytest.mark.parametrize("processes", [1, 4])
@pytest.mark.parametrize("mib", [60_000, 130_000])
def test_the_engine_gives_up_at_most_a_tenth(model, processes, mib):
    config = with_default(model)
    config.parallel_config._api_process_count = processes
    gone, share = given_up(config, mib)
    assert 0 < processes * share.num_bytes / MiB_bytes <= gone <= mib / 10


def test_a_request_of_the_models_length_still_fits(model):
    gone, share = given_up(with_default(model), 60_000, request_mib=58_000)
    assert 0 < gone < 2000 and share.decoders == 1


@pytest.mark.parametrize(
    ("options", "cache", "cause"),
    [
        ({}, {"mib": 8000}, "the KV cache can spare 0.78 GiB"),
        ({}, {"mib": 60_000, "request_mib": 59_999}, "can spare 0.0 GiB"),
        ({}, {"mib": 60_000, "engines": None}, "no second process"),
        (
            {"limit_mm_per_prompt": {"image": 0}},
            {"mib": 60_000, "engines": 0},
            "no NVDEC",
        ),
        ({"limit_mm_per_prompt": {"image": 0, "video": 0}}, {"mib": 60_000}, "neither"),
    ],
    ids=str,
)
def test_the_engine_says_why_it_gives_nothing(model, options, cache, cause):
    gone, share = given_up(with_default(model, **options), **cache)
    assert (gone, share.modalities) == (0, set()) and cause in share.cause


@pytest.fixture
def started(monkeypatch):
    """What was started. No GPU is used, so this proves nothing about its decoders."""
    names = []
    for name in BOTH:
        monkeypatch.setitem(
            default_gpu._STARTS, name, lambda _, n=name: names.append(n)
        )
    monkeypatch.setattr(default_gpu, "ipc_fault", lambda _: None)
    monkeypatch.setattr(gpu_ipc_memory, "_GLOBAL_POOL", None)
    monkeypatch.setattr(device, "_device_index", None)
    return names


def jpeg(size):
    Image.new("RGB", size).save(file := io.BytesIO(), "JPEG")
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"


def offered_to_gpu(renderer, monkeypatch, **options):
    """Of a clip, a large JPEG and a small one."""
    seen = []
    monkeypatch.setattr(auto, "_uses_gpu", lambda: seen.append("clip"))
    monkeypatch.setattr(nvjpeg, "try_jpeg", lambda image, *_: seen.append(image.width))
    with renderer.media_front_end.loading(None, {}, True):
        media = MediaConnector(options)
        media.fetch_video(data_url(encode(frames=4)))
        for width in (1000, 100):
            assert media.fetch_image(jpeg((width, 600))).size == (width, 600)
    return seen


def test_a_server_takes_up_its_share_at_the_start(model, started, monkeypatch):
    renderer = renderer_from_config(with_default(model, share=SHARE))
    assert renderer.media_front_end.arena.num_bytes == 0
    renderer.warmup(ChatParams())
    assert started == list(BOTH)
    assert gpu_ipc_memory.get_mm_gpu_ipc_pool().total_bytes == 512 * MiB_bytes
    assert renderer.media_front_end.arena.num_bytes == 512 * MiB_bytes
    assert offered_to_gpu(renderer, monkeypatch) == ["clip", 1000]
    named = {"video": {"frame_recovery": True}, "image": {"image_backend": "pil"}}
    assert offered_to_gpu(renderer, monkeypatch, **named) == []


@pytest.mark.parametrize(
    ("share", "options", "is_for_nvdec"),
    [(SHARE, {}, True), (SHARE, {"frame_recovery": True}, False), (None, {}, False)],
)
def test_the_defaults_clips_get_nvdecs_threads(
    model, started, monkeypatch, share, options, is_for_nvdec
):
    renderer = renderer_from_config(with_default(model, share=share))
    renderer.warmup(ChatParams())
    monkeypatch.setattr(auto, "_uses_gpu", lambda: False)
    threads = Mock(wraps=connector.nvdec_thread_pool)
    monkeypatch.setattr(connector, "nvdec_thread_pool", threads)
    with renderer.media_front_end.loading(None, {}, True):
        fetch = MediaConnector({"video": options}).fetch_video_async
        assert len(asyncio.run(fetch(data_url(encode(frames=4))))[0]) == 4
    assert threads.submit.called == is_for_nvdec


def test_a_program_takes_up_its_share_on_first_use(model, started, monkeypatch):
    renderer = renderer_from_config(with_default(model, "on_first_use", SHARE))
    renderer.warmup(ChatParams())
    assert not started
    assert offered_to_gpu(renderer, monkeypatch) == ["clip", 1000]
    assert started == list(BOTH)


def test_a_first_requests_range_is_not_asked_of_the_test_clips(
    model, started, monkeypatch
):
    seen = []
    monkeypatch.setitem(
        default_gpu._STARTS, "video", lambda _: seen.append(current_context())
    )
    renderer = renderer_from_config(with_default(model, "on_first_use", SHARE))
    with renderer.media_front_end.loading(None, {}, True):
        MediaConnector().fetch_video(f"{data_url(encode())}#t=1,1.5")
    assert seen == [MediaContext()]


@pytest.mark.parametrize("share", [None, DefaultShare(cause="it is small")])
def test_without_a_share_the_cpu_decodes(model, started, monkeypatch, share):
    renderer = renderer_from_config(with_default(model, share=share))
    renderer.warmup(ChatParams())
    assert offered_to_gpu(renderer, monkeypatch) == started == []


def test_what_fails_to_start_stays_on_the_cpu(model, started, monkeypatch):
    def fail(_):
        raise torch.OutOfMemoryError("it is full")

    lines = []
    monkeypatch.setitem(default_gpu._STARTS, "video", fail)
    monkeypatch.setattr(default_gpu, "ipc_fault", lambda _: "it is refused")
    monkeypatch.setattr(
        default_gpu.logger, "info", lambda text, *values: lines.append(text % values)
    )
    renderer = renderer_from_config(with_default(model, share=SHARE))
    renderer.warmup(ChatParams())
    assert offered_to_gpu(renderer, monkeypatch) == [1000]
    assert renderer.media_front_end.arena.num_bytes == 0
    (line,) = lines
    assert "JPEGs on the GPU" in line and "it is full" in line and "refused" in line
