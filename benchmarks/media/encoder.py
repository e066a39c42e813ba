#!/usr/bin/env python3
# SPDX-License-Identifier: Apache-2.0
"""Time Qwen3-VL's vision encoder alone on a GPU, and list its slowest kernels.

It encodes noise in the sizes of the fleet's clips. Options are the engine's, such as
`--quantization`. Put make_stock.py's folder on PYTHONPATH to measure the base.
"""

import json
import statistics
import tempfile
import time
from collections.abc import Callable
from typing import Any

import torch
from ready_made import FRAMES, MAX_PIXELS, MIN_PIXELS
from transformers.models.qwen3_vl.video_processing_qwen3_vl import smart_resize

from vllm.benchmarks.media_fleet import KINDS
from vllm.config import VllmConfig, set_current_vllm_config
from vllm.distributed import init_distributed_environment, initialize_model_parallel
from vllm.engine.arg_utils import EngineArgs
from vllm.forward_context import set_forward_context
from vllm.model_executor.model_loader import get_model
from vllm.utils.argparse_utils import FlexibleArgumentParser

CLIPS_PER_BATCH = 3
PATCH, FRAMES_PER_PATCH = 16, 2


def fleet_grids() -> list[list[int]]:
    pixels = {"min_pixels": MIN_PIXELS, "max_pixels": MAX_PIXELS}
    sizes = (
        smart_resize(FRAMES, k.height, k.width, factor=32, **pixels) for k in KINDS
    )
    return [[FRAMES // FRAMES_PER_PATCH, h // PATCH, w // PATCH] for h, w in sizes]


def load_encoder(config: VllmConfig) -> Callable[[], None]:
    """A function that encodes the whole fleet once, and waits for the GPU."""
    with set_current_vllm_config(config), tempfile.TemporaryDirectory() as folder:
        init_distributed_environment(1, 0, f"file://{folder}/ranks", 0, "gloo")
        initialize_model_parallel()
        encoder: Any = get_model(vllm_config=config).visual
    grids, batches = fleet_grids(), []
    for start in range(0, len(grids), CLIPS_PER_BATCH):
        batch = grids[start : start + CLIPS_PER_BATCH]
        shape = (sum(t * h * w for t, h, w in batch), 3 * FRAMES_PER_PATCH * PATCH**2)
        noise = torch.randint(256, shape, dtype=torch.uint8, device=encoder.device)
        batches.append((noise, batch))

    @torch.inference_mode()
    def encode() -> None:
        with set_current_vllm_config(config), set_forward_context(None, config):
            for noise, batch in batches:
                encoder(noise, batch)
        torch.cuda.synchronize()

    return encode


def seconds_of(encode: Callable[[], None]) -> float:
    start = time.perf_counter()
    encode()
    return time.perf_counter() - start


def measure(encode: Callable[[], None]) -> dict[str, Any]:
    """Call `encode` once beforehand, since that compiles."""
    seconds = statistics.median(seconds_of(encode) for _ in range(3))
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as p:
        encode()
    kernels = sorted(p.key_averages(), key=lambda kernel: -kernel.device_time_total)
    return {
        "ms_per_clip": round(seconds * 1e3 / len(KINDS), 2),
        "kernel_ms_per_clip": [
            (kernel.key[:160], round(kernel.device_time_total / 1e3 / len(KINDS), 2))
            for kernel in kernels[:14]
        ],
    }


def main() -> None:
    parser = EngineArgs.add_cli_args(FlexibleArgumentParser(description=__doc__))
    parser.set_defaults(load_format="dummy", max_model_len=32768)
    config = EngineArgs.from_cli_args(parser.parse_args()).create_engine_config()
    encode = load_encoder(config)
    first = {"first_pass_s": round(seconds_of(encode), 1)}
    print(json.dumps(first | measure(encode)), flush=True)


if __name__ == "__main__":
    main()
