# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""What the engine sets aside for decoding."""

import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from vllm.config import ModelConfig, ParallelConfig
from vllm.config.multimodal import MultiModalConfig
from vllm.engine.arg_utils import EngineArgs
from vllm.multimodal import gpu_ipc_memory
from vllm.multimodal.gpu.memory_plan import GpuMemoryPlan
from vllm.multimodal.media.auto_budget import resolve_gpu_budget
from vllm.platforms import current_platform
from vllm.utils.argparse_utils import FlexibleArgumentParser
from vllm.utils.mem_constants import GiB_bytes, MiB_bytes

from ..tiny_models import write_model
from ..video_decoders.libraries.test_torchcodec_cuda import reserved_bytes
from . import gpu_memory_load

W = {"backend": "pynvvideocodec", "hw_decoders": 2, "min_frames": 16, "max_frames": 16}


def reserved(mm_config, *processes):
    total = 80 * GiB_bytes
    return total - gpu_ipc_memory.reserve_mm_ipc_gpu_memory(
        total, mm_config, *processes
    )


def test_workload_w_reserves_at_most_6_5_gib():
    mm_config = MultiModalConfig(mm_ipc_gpu_memory_gb=2, media_io_kwargs={"video": W})
    assert 2 * GiB_bytes < reserved(mm_config, 4) <= 6.5 * GiB_bytes


def test_the_plan_lists_every_byte_of_the_example_in_the_docs():
    mm_config = MultiModalConfig(
        mm_ipc_gpu_memory_gb=2, mm_has_frame_arena=True, media_io_kwargs={"video": W}
    )
    plan = GpuMemoryPlan(mm_config, api_processes=4)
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
        ({"backend": "deepstream"}, "pil", 620 + 8 * 800),
        ({"backend": "deepstream", "pool_size": 2}, "pil", 620 + 2 * 800),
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
    model.multimodal_config.mm_has_frame_arena = stays
    resolve_gpu_budget(config)
    assert model.multimodal_config.mm_ipc_gpu_memory_gb * 1024 == mib


@pytest.mark.gpu
@pytest.mark.parametrize("backend", ["nvdec", "pynvvideocodec", "torchcodec"])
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
    assert result["decoders"] == [backend], done.stdout + done.stderr
    assert result["leased"] == 0
    assert result["peak_mib"] <= result["reserved_mib"]


@pytest.mark.parametrize(
    ("device", "uses_gpu"), [("cuda", True), ("cuda:1", True), ("cpu", False)]
)
def test_engine_reserves_for_it(device, uses_gpu):
    video = {"backend": "torchcodec", "device": device}
    config = MultiModalConfig(media_io_kwargs={"video": video})
    assert config.use_gpu_video_backend() == uses_gpu
    like = {"backend": "pynvvideocodec", "hw_decoders": 8} if uses_gpu else {}
    # The same decoders, and at most torch's kernels beside them.
    excess = reserved_bytes(1, **video) - reserved_bytes(1, **like)
    assert 0 <= excess <= uses_gpu * 96 * MiB_bytes
