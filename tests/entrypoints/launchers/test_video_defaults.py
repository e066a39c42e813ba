# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
import sys
from types import SimpleNamespace

import pytest

import vllm.platforms
from vllm.entrypoints.launchers.video_defaults import Machine, with_video_defaults
from vllm.platforms.interface import DeviceCapability
from vllm.third_party import pynvml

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


@pytest.mark.parametrize(
    ("visible", "gpus", "gib"),
    [
        ("MIG-b", ("MIG-b",), 20),
        ("MIG-b,MIG-a", ("MIG-b", "MIG-a"), 10),
        ("0", ("GPU-whole",), 80),
        ("1", ("MIG-a",), 10),
    ],
)
def test_a_mig_instance_is_not_taken_for_its_card(monkeypatch, visible, gpus, gib):
    sizes = {"GPU-whole": 80, "GPU-split": 80, "MIG-a": 10, "MIG-b": 20}

    def mig_mode(card):
        if card == "GPU-whole":
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
        return [pynvml.NVML_DEVICE_MIG_ENABLE] * 2

    def instance(card, number):
        if number not in (2, 3):
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_FOUND)
        return ["MIG-a", "MIG-b"][number - 2]

    for name, function in {
        "Init": lambda: None,
        "Shutdown": lambda: None,
        "DeviceGetHandleByUUID": str,
        "DeviceGetUUID": str,
        "DeviceGetMigMode": mig_mode,
        "DeviceGetMaxMigDeviceCount": lambda card: 7,
        "DeviceGetMigDeviceHandleByIndex": instance,
        "DeviceGetMemoryInfo": lambda uuid: SimpleNamespace(total=sizes[uuid] * GIB),
    }.items():
        monkeypatch.setattr(pynvml, f"nvml{name}", function)
    platform = SimpleNamespace(
        is_cuda=lambda: True,
        device_count=lambda: 1,
        get_device_uuid=lambda _: "GPU-whole" if visible == "0" else "GPU-split",
        get_device_total_memory=lambda _: 80 * GIB,
        get_device_capability=lambda _: DeviceCapability(9, 0),
    )
    monkeypatch.setattr(vllm.platforms, "_current_platform", platform)
    monkeypatch.setitem(
        sys.modules, "vllm.platforms.cuda", SimpleNamespace(pynvml=pynvml)
    )
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    machine = Machine.detect()
    assert (machine.gpus, machine.gpu_bytes) == (gpus, gib * GIB)
