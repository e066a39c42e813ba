# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Which GPU each API process decodes on, and which engine gets its clips."""

from collections import Counter
from types import SimpleNamespace

import pytest

from vllm.config.multimodal import MultiModalConfig
from vllm.multimodal.gpu import placement as gpu_placement
from vllm.multimodal.media.auto_budget import resolve_gpu_budget
from vllm.v1.engine.core_client import DPLBAsyncMPClient

from .test_budget import W, reserved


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


@pytest.mark.parametrize(("kv_cache_usage", "engine"), [(0.5, 1), (1.0, 0)])
def test_a_clip_avoids_a_full_kv_cache_even_on_its_own_gpu(kv_cache_usage, engine):
    client = SimpleNamespace(
        vllm_config=deployment(2, 2),
        client_index=1,
        client_count=2,
        core_engines=[0, 1],
        lb_engines=[[10, 10, 0.5], [9, 10, kv_cache_usage]],
        eng_start_index=0,
        engine_inflight=Counter(),
        reqs_in_flight={},
        streaming_reqs=set(),
    )
    request = SimpleNamespace(
        **dict.fromkeys(["resumable", "data_parallel_rank", "pooling_params"]),
        request_id="a",
        mm_features=[SimpleNamespace(modality="video")],
    )
    assert DPLBAsyncMPClient.get_core_engine_for_request(client, request) == engine
