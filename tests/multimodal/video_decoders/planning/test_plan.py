# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A plan skips what it can."""

from itertools import combinations

import numpy as np
import pytest

from vllm.multimodal.video_decoders.planning.index import (
    IndexMismatchError,
    build_index,
)
from vllm.multimodal.video_decoders.planning.keyframes import nearest_keyframes
from vllm.multimodal.video_decoders.planning.plan import Run, plan_runs

from ..clips import encode


@pytest.mark.parametrize("codec", ["h264", "hevc"])
def test_plan_drops_groups_tails_and_unreferenced_pictures(codec):
    params = "keyint=13:min-keyint=13:bframes=2:b-pyramid=0:open-gop=0"
    index = build_index(encode(codec, params=params))
    (run,) = plan_runs(index, [13 + 7])
    # The second group is I0 P3 b1 b2 P6 b4 b5 P9 b7 b8 P12 b10 b11.
    assert index.ranks[run.packets].tolist() == [13 + n for n in (0, 3, 6, 9, 7)]


def test_leading_picture_is_reached_from_the_group_before():
    index = build_index(encode("hevc", params="keyint=12:open-gop=1:bframes=4"))
    assert index.frame_packets[11] > index.frame_packets[12]
    assert [run.packets[0] for run in plan_runs(index, [11])] == [0]
    assert [run.packets for run in plan_runs(index, [12])] == [
        [index.frame_packets[12]]
    ]


@pytest.mark.parametrize("labels", [[0, 1], [0, 2, 1], [0, 1, 2, 3], []])
def test_a_run_refuses_pictures_that_it_did_not_foresee(labels):
    run = Run([0, 1, 2], [0, 2, 1], [0, 1, 2], {0: 0}, is_labelled=True)
    with pytest.raises(IndexMismatchError):
        list(run.pick((label, None) for label in labels))


def test_nearest_keyframes_are_the_best_of_all_choices():
    random = np.random.default_rng(0)
    for _ in range(200):
        keys = sorted(random.choice(40, 7, replace=False).tolist())
        frames = sorted(random.integers(40, size=random.integers(1, 8)).tolist())

        def cost(chosen, frames=frames):
            return np.square(np.subtract(chosen, frames)).sum()

        found = nearest_keyframes(frames, keys, 40)
        assert found == sorted(set(found) & set(keys))
        assert cost(found) == min(map(cost, combinations(keys, len(frames))))
