# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
import pytest

from vllm.entrypoints.launchers.video_defaults import Machine, with_video_defaults

GIB = 1 << 30
QWEN = {"model": "Qwen/Qwen3-VL-8B-Instruct"}


def test_gpu_defaults_yield_to_the_user():
    machine = Machine(16, ("GPU-a",), 80 * GIB, is_cpu=False)
    assert with_video_defaults(QWEN, machine) == QWEN | {
        "api_server_count": 4,
        "enable_extensible_kv_cache": False,
        "max_model_len": 32768,
        "media_io_kwargs": {"video": {"backend": "auto"}},
        "mm_ipc_gpu_memory_gb": "auto",
        "mm_processor_cache_gb": 0,
    }
    given = QWEN | {"mm_ipc_gpu_memory_gb": 0, "enable_extensible_kv_cache": True}
    media = {"media_io_kwargs": {"video": {"fps": 1}, "image": {}}}
    options = with_video_defaults(given | media, machine)
    assert options.items() >= given.items()
    assert options["media_io_kwargs"] == {
        "video": {"backend": "auto", "fps": 1},
        "image": {},
    }


@pytest.mark.parametrize(
    ("cores", "gib", "engines", "processes"),
    [(1, 80, 1, 1), (4, 80, 1, 2), (64, 23, 1, 2), (64, 8, 1, 1), (96, 80, 8, 32)],
)
def test_api_processes_fit_the_cores_and_the_card(cores, gib, engines, processes):
    machine = Machine(cores, ("GPU-a",) * engines, gib * GIB, is_cpu=False)
    options = with_video_defaults(QWEN | {"data_parallel_size": engines}, machine)
    assert options["api_server_count"] == processes
