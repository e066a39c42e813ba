# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A model that divides a frame's number by the rate gets its true time."""

import pytest

from vllm.multimodal.loading.frame_times import on_even_clock

from ..video_decoders.backends import BACKENDS
from ..video_decoders.clips import encode, load

SLOWING = (*range(0, 1200, 40), *range(1200, 4200, 300))


@pytest.mark.parametrize("backend", BACKENDS)
def test_variable_rate_frames_keep_their_times(backend):
    _, metadata = load(encode(times=SLOWING), [0, 20, 35, 39], backend=backend)
    assert metadata["frames_indices"] == [0, 20, 35, 39]
    told = on_even_clock(metadata)
    assert [i / told["fps"] for i in told["frames_indices"]] == [0, 0.8, 2.7, 3.9]
    assert told.keys() == metadata.keys()


def test_constant_rate_metadata_reaches_the_model_unchanged():
    _, metadata = load(encode(), [0, 39])
    assert on_even_clock(metadata) is metadata
