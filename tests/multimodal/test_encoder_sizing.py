# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The room that an extensible KV cache leaves to the encoder."""

from types import SimpleNamespace

import pytest

from vllm.v1.worker.gpu.mm.encoder_sizing import fullest_batch_ratio


@pytest.mark.parametrize(
    ("item_tokens", "items", "ratio"),
    [(9216, 3, 32768 / 27648), (8192, 4, 1), (9216, 2, 1), (40000, 1, 1)],
)
def test_the_encoders_headroom_is_for_a_full_budget(item_tokens, items, ratio):
    budget = SimpleNamespace(
        mm_max_toks_per_item={"image": item_tokens}, get_encoder_budget=lambda: 32768
    )
    assert fullest_batch_ratio(budget, "image", items) == ratio
