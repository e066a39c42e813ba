# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The verdict on a card's trial clips. `test_nvdec.py` holds them on a real one."""

from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from vllm.multimodal.loading.fallbacks import BackendRefusal
from vllm.multimodal.video_decoders.nvdec.checks import LAYOUTS
from vllm.multimodal.video_decoders.nvdec.trial import Trials, expected_surfaces
from vllm.multimodal.video_decoders.nvdec.trial_clips import TRIAL_CLIPS

KIND = SimpleNamespace(codec="h264", pix_fmt="yuv420p10le")
FAULTS = {
    "samples in the low bits": lambda rows: rows >> 6,
    "swapped chroma": lambda rows: np.concatenate(
        [rows[:, :152], rows[:, 152:, np.arange(168) ^ 1]], 1
    ),
    "pictures in decoding order": lambda rows: rows[[0, 3, 1, 2]],
    "a lost picture": lambda rows: rows[:3],
    "no crop": lambda rows: np.pad(rows, [(0, 0), (0, 12), (0, 8)]),
    "one level off": lambda rows: rows + 64,
}


def card(fault=lambda rows: rows):
    """What lends its decoder, and a list that grows with each loan."""
    rows = fault(np.stack(expected_surfaces(KIND.codec, KIND.pix_fmt)))
    pictures, loans = torch.from_numpy(rows.astype(np.int16)), []
    decoder = SimpleNamespace(
        pictures=lambda _: enumerate(pictures), surface=torch.clone
    )
    return lambda: loans.append(decoder) or nullcontext(decoder), loans


@pytest.mark.parametrize(("codec", "pix_fmt"), TRIAL_CLIPS)
def test_a_trial_clip_has_four_pictures_that_differ(codec, pix_fmt):
    surfaces = np.stack(expected_surfaces(codec, pix_fmt))
    height, width = (160, 176) if codec.endswith("video") else (152, 168)
    assert surfaces.shape == (4, height * (3 if "444" in pix_fmt else 1.5), width)
    levels = surfaces >> 8 * (LAYOUTS[pix_fmt][1] > 8)
    # The middle of the first picture, by the formulas that drew it.
    assert abs(levels[0, 72:80, 80:88].mean() - 115) < 8
    assert (np.diff(levels[:, :152].mean((1, 2))) > 4).all()


def test_a_kind_is_tried_once():
    (lend, loans), trials = card(), Trials()
    for _ in range(2):
        trials.require(KIND, lend)
    assert len(loans) == 1


@pytest.mark.parametrize("fault", FAULTS)
def test_wrong_pictures_keep_a_kind_off_the_card(fault):
    (lend, loans), trials = card(FAULTS[fault]), Trials()
    for _ in range(2):
        with pytest.raises(BackendRefusal, match="h264 in yuv420p10le, unproven"):
            trials.require(KIND, lend)
    assert len(loans) == 1


def test_a_kind_without_a_trial_clip_is_not_trusted():
    with pytest.raises(BackendRefusal, match="av1 in yuv444p, unproven"):
        Trials().require(SimpleNamespace(codec="av1", pix_fmt="yuv444p"), card()[0])


def test_a_lack_of_memory_is_no_verdict():
    def full():
        raise torch.OutOfMemoryError

    (lend, loans), trials = card(), Trials()
    with pytest.raises(torch.OutOfMemoryError):
        trials.require(KIND, full)
    trials.require(KIND, lend)
    assert len(loans) == 1
