# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Measure the multimodal encoder for the extensible KV cache's headroom.

Profiling records the encoder's allocated peak. Serving needs more, since torch's
allocator reserves well above what it has allocated.
"""

from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

from vllm.multimodal.encoder_budget import MultiModalBudget

if TYPE_CHECKING:
    from vllm.v1.worker.gpu.model_runner import GPUModelRunner


def run_encoder_sizing_step(
    runner: "GPUModelRunner", measuring: AbstractContextManager[None]
) -> None:
    """Run the encoder on a full budget of dummy items, inside `measuring`."""
    mm_config = runner.model_config.multimodal_config
    kv_cache = runner.extensible_kv_cache
    if kv_cache is None or mm_config is None or mm_config.skip_mm_profiling:
        return
    if not (runner.supports_mm_inputs and runner.is_first_pp_rank):
        return
    budget = MultiModalBudget(
        runner.vllm_config, runner.mm_registry, enable_cache=False
    )
    if not (inputs := budget.get_dummy_encoder_profile_inputs()):
        return
    with measuring:
        runner.model_state.encoder_runner.execute_mm_encoder(inputs)
