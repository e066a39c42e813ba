# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The room that an extensible KV cache leaves to the encoder."""

from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from vllm.config import ModelConfig, VllmConfig
from vllm.multimodal import MULTIMODAL_REGISTRY
from vllm.v1.worker.gpu.mm.encoder_sizing import run_encoder_sizing_step

from .tiny_models import write_model


@pytest.mark.parametrize("is_skipped", [False, True])
def test_the_encoder_runs_on_real_items_while_it_is_measured(tmp_path, is_skipped):
    write_model("Qwen3VL", tmp_path)
    model = ModelConfig(str(tmp_path), max_model_len=512, skip_mm_profiling=is_skipped)
    events = []

    @contextmanager
    def measuring():
        events.append("start")
        yield
        events.append("end")

    def encode(inputs):
        events.append({name for _, item in inputs for name in item.keys()} & wanted)  # noqa: SIM118

    wanted = {"pixel_values", "pixel_values_videos"}
    runner = SimpleNamespace(
        vllm_config=VllmConfig(model_config=model),
        model_config=model,
        mm_registry=MULTIMODAL_REGISTRY,
        extensible_kv_cache=object(),
        supports_mm_inputs=True,
        is_first_pp_rank=True,
        model_state=SimpleNamespace(
            encoder_runner=SimpleNamespace(execute_mm_encoder=encode)
        ),
    )
    run_encoder_sizing_step(runner, measuring())
    assert events == ([] if is_skipped else ["start", {"pixel_values"}, "end"])
