# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Measure the multimodal encoder for the extensible KV cache's headroom.

Profiling records the encoder's allocated peak, for whole items of the largest size.
Serving needs more on both counts: smaller items fill the encoder's budget further,
and torch's allocator reserves well above what it has allocated.
"""

from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

from vllm.multimodal.encoder_budget import MultiModalBudget

if TYPE_CHECKING:
    from vllm.v1.worker.gpu.model_runner import GPUModelRunner


def fullest_batch_ratio(budget: MultiModalBudget, modality: str, items: int) -> float:
    """How much larger than `items` of the largest size a batch can be."""
    item_tokens, tokens = (
        budget.mm_max_toks_per_item[modality],
        budget.get_encoder_budget(),
    )
    # With room for another item, it was the number of items that was the limit.
    has_room = (items + 1) * item_tokens <= tokens
    return 1.0 if has_room else max(1.0, tokens / (items * item_tokens))


def run_encoder_sizing_step(
    runner: "GPUModelRunner", measuring: AbstractContextManager[None]
) -> None:
    """Call before the other sizing steps, whose results must not be scaled."""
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
    ratio = fullest_batch_ratio(budget, inputs[0][0], len(inputs))
    kv_cache.torch_reserve_growth_bytes = int(
        kv_cache.torch_reserve_growth_bytes * ratio
    )
