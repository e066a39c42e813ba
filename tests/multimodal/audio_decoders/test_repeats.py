# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A repeated track is decoded once, and measured as such."""

import numpy as np
import pytest
import soundfile

from vllm.multimodal.loading import stages
from vllm.multimodal.loading.repeats import DecodedMediaCache, reusing_decoded_media
from vllm.multimodal.media import AudioMediaIO
from vllm.multimodal.media.base import MediaDecodedBudget


@pytest.fixture
def load(tmp_path):
    cache, path = DecodedMediaCache(2**20, "blake3"), tmp_path / "track.wav"
    soundfile.write(path, np.sin(np.arange(8000)) / 2, 8000)

    def run(salt=None, **options):
        with reusing_decoded_media(cache, salt), stages.tracing() as trace:
            samples, _ = AudioMediaIO(**options).load_file(path)
        return samples, trace.backend

    return run


def test_only_the_same_salt_and_backend_hit(load):
    first, backend = load()
    expected = first.copy()
    first *= 0
    again, second_backend = load()
    np.testing.assert_array_equal(again, expected)
    assert (backend, second_backend) == ("auto", "cache")
    assert load(salt="mine")[1] == "auto"
    assert load(audio_backend="pyav")[1] == "pyav"


def test_a_hit_counts_against_the_requests_budget(load):
    budgets = [MediaDecodedBudget() for _ in range(2)]
    assert [load(decoded_budget=budget)[1] for budget in budgets] == ["auto", "cache"]
    assert [budget.used for budget in budgets] == [32000, 32000]
