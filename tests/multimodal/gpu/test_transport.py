# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""`--mm-tensor-ipc torch_shm` never keeps a server with several GPUs from starting."""

import pytest

from vllm.engine.arg_utils import EngineArgs
from vllm.platforms import current_platform

from ..tiny_models import write_model

NVDEC = {"media_io_kwargs": {"video": {"backend": "pynvvideocodec"}}}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    write_model("Qwen3VL", folder := tmp_path_factory.mktemp("model"))
    return str(folder)


@pytest.mark.parametrize("media", [{}, NVDEC, NVDEC | {"mm_ipc_gpu_memory_gb": 1}])
@pytest.mark.parametrize(
    ("parallel", "transport"),
    [
        ({}, "torch_shm"),
        ({"data_parallel_size": 2}, "direct_rpc"),
        ({"tensor_parallel_size": 2}, "direct_rpc"),
        ({"pipeline_parallel_size": 2}, "direct_rpc"),
    ],
)
def test_several_gpus_use_the_host(monkeypatch, model, media, parallel, transport):
    monkeypatch.setenv("VLLM_WORKER_MULTIPROC_METHOD", "spawn")
    monkeypatch.setattr(current_platform, "device_count", lambda: 2)
    options = {"max_model_len": 2048, "enforce_eager": True, **media, **parallel}
    arguments = EngineArgs(model, mm_tensor_ipc="torch_shm", **options)
    config = arguments.create_engine_config()
    assert config.model_config.multimodal_config.mm_tensor_ipc == transport
