# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""What the engine sets aside for decoding, and on which GPUs."""

import json
import subprocess
import sys
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from vllm.config import ModelConfig, ParallelConfig
from vllm.config.multimodal import MultiModalConfig
from vllm.engine.arg_utils import EngineArgs
from vllm.multimodal import gpu_ipc_memory
from vllm.multimodal.gpu import placement as gpu_placement
from vllm.multimodal.gpu.memory_plan import GpuMemoryPlan, resolve_gpu_budget
from vllm.multimodal.video import VideoBackend
from vllm.multimodal.video_decoders.deepstream import DeepStreamVideoBackendMixin
from vllm.platforms import current_platform
from vllm.utils.argparse_utils import FlexibleArgumentParser
from vllm.utils.mem_constants import GiB_bytes, MiB_bytes
from vllm.v1.engine.core_client import DPLBAsyncMPClient
from vllm.v1.worker.gpu.mm.encoder_sizing import fullest_batch_ratio

from ..tiny_models import write_model
from . import gpu_memory_load

W = {"backend": "pynvvideocodec", "hw_decoders": 2, "min_frames": 16, "max_frames": 16}


def reserved(mm_config, *processes):
    total = 80 * GiB_bytes
    return total - gpu_ipc_memory.reserve_mm_ipc_gpu_memory(
        total, mm_config, *processes
    )


def deployment(gpus, processes, process=0, tp=1, **more):
    mm_config = MultiModalConfig(mm_ipc_gpu_memory_gb=2, media_io_kwargs={"video": W})
    parallel = SimpleNamespace(
        _api_process_count=processes,
        _api_process_rank=process,
        data_parallel_size_local=gpus,
        data_parallel_rank_local=None,
        data_parallel_backend="mp",
        world_size=tp,
        assigned_physical_gpu_ids=None,
    )
    vars(parallel).update(more)
    model = SimpleNamespace(
        multimodal_config=mm_config, get_multimodal_config=lambda: mm_config
    )
    config = SimpleNamespace(model_config=model, parallel_config=parallel)
    resolve_gpu_budget(config)
    return config


def test_workload_w_reserves_at_most_6_5_gib():
    mm_config = deployment(1, 4).model_config.multimodal_config
    assert 2 * GiB_bytes < reserved(mm_config, 4) <= 6.5 * GiB_bytes


def test_the_plan_lists_every_byte_of_the_example_in_the_docs():
    mm_config = MultiModalConfig(
        mm_ipc_gpu_memory_gb=2, mm_tensor_ipc="torch_shm", media_io_kwargs={"video": W}
    )
    plan = GpuMemoryPlan(mm_config, api_processes=4, has_arena=True)
    assert plan.reserved_bytes == reserved(mm_config, 4)
    assert plan.pool_bytes == plan.arena_bytes == 256 * MiB_bytes
    assert str(plan) == (
        "7038 MiB: 4 API process(es) x (256 MiB for the pool + 256 MiB for the arena + "
        "620 MiB for a CUDA context + 531 MiB for 2 decoders + "
        "96 MiB for torch's kernels)"
    )


@pytest.mark.parametrize(
    ("video", "image", "mib"),
    [
        ({}, "pil", 0),
        ({}, "nvjpeg", 620 + 96 + 256),
        (W, "nvjpeg", 620 + 531 + 256),
        ({"backend": "torchcodec", "device": "cuda"}, "pil", 620 + 2126 + 96),
        ({"backend": "deepstream"}, "pil", 1843 + 128),
    ],
)
def test_what_a_process_keeps_beside_its_pool(video, image, mib):
    kwargs = {"video": video, "image": {"image_backend": image}}
    plan = GpuMemoryPlan(MultiModalConfig(media_io_kwargs=kwargs))
    assert plan.process_bytes / MiB_bytes == pytest.approx(mib, abs=1)


@pytest.mark.parametrize(("text", "value"), [("auto", "auto"), ("1.5", 1.5)])
def test_the_option_takes_a_number_or_auto(text, value):
    parser = EngineArgs.add_cli_args(FlexibleArgumentParser())
    args = parser.parse_args(["--mm-ipc-gpu-memory-gb", text])
    assert args.mm_ipc_gpu_memory_gb == value


@pytest.mark.parametrize(
    ("video", "stays", "mib"),
    [
        # 3840x2160, 1024x2160 and 1024x576 in RGB are 31.75 MiB, and a 10-bit decoder
        # is 201.7 MiB larger: 2 x 1.4 x 31.75 + 1.1 x 201.7.
        (W, False, 4 * 311),
        (W | {"max_width": 1920, "max_height": 1080}, False, 4 * 86),
        # Twice 64 clips of 27 MiB.
        (W, True, 3456),
        ({"backend": "pyav"}, False, 0),
        # Two clips of 4K. "All frames" is no count, and is taken as the usual 32.
        ({"backend": "deepstream", "num_frames": 8}, False, 4 * 380),
        ({"backend": "deepstream"}, False, 4 * 1519),
        ({"backend": "deepstream", "num_frames": -1}, False, 4 * 1519),
        ({"backend": "deepstream", "num_frames": 0}, False, 4 * 1519),
        (W | {"max_frames": -1, "num_frames": 16}, True, 3456),
    ],
)
def test_auto_follows_the_decoders_and_the_model(tmp_path, video, stays, mib):
    write_model("Qwen3VL", tmp_path)
    model = ModelConfig(
        str(tmp_path),
        mm_ipc_gpu_memory_gb="auto",
        media_io_kwargs={"video": video},
        mm_processor_kwargs={"size": {"shortest_edge": 65536, "longest_edge": 9437184}},
    )
    parallel = ParallelConfig(_api_process_count=4)
    config = SimpleNamespace(model_config=model, parallel_config=parallel)
    resolve_gpu_budget(config, stays)
    assert model.multimodal_config.mm_ipc_gpu_memory_gb * 1024 == mib


@pytest.mark.parametrize("gpus", range(1, 9))
@pytest.mark.parametrize("processes", [1, 3, 8, 16])
def test_each_gpu_reserves_for_exactly_the_processes_on_it(gpus, processes):
    devices = [
        gpu_placement.decode_device_index(deployment(gpus, processes, process))
        for process in range(processes)
    ]
    counts = [devices.count(gpu) for gpu in range(gpus)]
    assert sum(counts) == processes
    assert max(counts) - min(counts) <= 1
    for rank, count in enumerate(counts):
        # As an engine has it: its own rank, and no word of the others.
        config = deployment(gpus, processes)
        config.parallel_config.data_parallel_rank_local = rank
        config.parallel_config.data_parallel_size_local = 1
        resolve_gpu_budget(config)
        assert gpu_placement.processes_on_workers_gpu(config) == count
        mm_config = config.model_config.multimodal_config
        share = reserved(mm_config, processes) * count / processes
        assert reserved(mm_config, processes, count) == pytest.approx(share, abs=1)


@pytest.mark.parametrize(
    ("visible", "options", "expected"),
    [
        ("5,7", {}, [0, 1]),
        ("GPU-7,GPU-5", {}, [0, 1]),
        ("", {"tp": 2}, [0, 2]),
        ("", {"assigned_physical_gpu_ids": [6, 3]}, [6, 3]),
        ("GPU-7,GPU-1,GPU-5", {"assigned_physical_gpu_ids": [5, 7]}, [2, 0]),
    ],
)
def test_placement_respects_the_chosen_gpus(monkeypatch, visible, options, expected):
    platform = SimpleNamespace(
        device_control_env_var="GPUS",
        device_control_id_to_physical_device_id=lambda name: int(name[-1]),
    )
    monkeypatch.setattr(gpu_placement, "current_platform", platform)
    monkeypatch.setenv("GPUS", visible)
    configs = [deployment(2, 2, process, **options) for process in range(2)]
    assert list(map(gpu_placement.decode_device_index, configs)) == expected


@pytest.mark.parametrize(
    ("modality", "running", "engine"),
    [("video", 0, 1), ("video", 27, 1), ("video", 28, 0), ("audio", 27, 0)],
)
def test_a_clip_goes_to_its_gpu_unless_that_is_the_busiest(modality, running, engine):
    client = SimpleNamespace(
        vllm_config=deployment(2, 2),
        client_index=1,
        client_count=2,
        core_engines=[0, 1],
        lb_engines=[[10, 10, 0.5], [0, running, 0.5]],
        eng_start_index=0,
        engine_inflight=Counter(),
        reqs_in_flight={},
        streaming_reqs=set(),
    )
    request = SimpleNamespace(
        **dict.fromkeys(["resumable", "data_parallel_rank", "pooling_params"]),
        request_id="a",
        mm_features=[SimpleNamespace(modality=modality)],
    )
    assert DPLBAsyncMPClient.get_core_engine_for_request(client, request) == engine


@pytest.mark.parametrize(
    ("item_tokens", "items", "ratio"),
    [(9216, 3, 32768 / 27648), (8192, 4, 1), (9216, 2, 1), (40000, 1, 1)],
)
def test_the_encoders_headroom_is_for_a_full_budget(item_tokens, items, ratio):
    budget = SimpleNamespace(
        mm_max_toks_per_item={"image": item_tokens}, get_encoder_budget=lambda: 32768
    )
    assert fullest_batch_ratio(budget, "image", items) == ratio


def test_deepstreams_frames_are_leased(monkeypatch):
    """Of the lease alone: the library is replaced, so this says nothing of it."""
    pool, leased = gpu_ipc_memory.MultiModalGPUMemoryPool(MiB_bytes), []
    library = SimpleNamespace(probe_metadata=lambda _: (50, 25, 2, 64, 48, "h264"))

    def decode_indices(data, indices, source, **options):
        leased.append(pool.total_bytes - pool.available_bytes)
        return np.zeros((4, 48, 64, 3), np.uint8), indices

    monkeypatch.setitem(sys.modules, "nvidia.deepstream_videodecode", library)
    monkeypatch.setattr(DeepStreamVideoBackendMixin, "decode_indices", decode_indices)
    monkeypatch.setattr(gpu_ipc_memory, "_GLOBAL_POOL", pool)
    frames, _ = VideoBackend.load_bytes(b"", 4, backend="deepstream")
    assert leased == [frames.nbytes]
    assert pool.available_bytes == pool.total_bytes


@pytest.mark.gpu
@pytest.mark.parametrize("backend", ["pynvvideocodec", "torchcodec"])
@pytest.mark.parametrize("processes", [1, 4])
def test_mixed_load_stays_inside_the_reservation(backend, processes):
    """Where NVML names no process, run this with nothing else on the card."""
    assert current_platform.is_cuda()
    done = subprocess.run(
        [sys.executable, "-m", gpu_memory_load.__name__, backend, str(processes)],
        cwd=Path(__file__).parents[__package__.count(".") + 1],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    print(line := done.stdout.splitlines()[-1])
    result = json.loads(line)
    assert result["decoders"] == [backend]
    assert result["leased"] == 0
    assert result["peak_mib"] <= result["reserved_mib"]
