# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Each CPU backend gives the model the input that its processor would."""

import pytest

from ...prepare.test_fit import (
    CPU_FAMILIES,
    FAMILIES,
    check_same_input,
    render,
    renderer_of,
)

__all__ = ["render", "renderer_of"]


@pytest.mark.parametrize("backend", ["opencv", "pyav"])
@pytest.mark.parametrize(("family", "size"), CPU_FAMILIES.items())
def test_other_filters_give_the_same_input(render, family, size, backend, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    video = {}
    if family == "Molmo2":
        # Its own loader knows only OpenCV, and samples only if it is told how.
        own = {"frame_sample_mode": "uniform_last_frame"}
        video = own if backend == "opencv" else {"video_backend": "opencv"}
    assert check_same_input(render, family, backend=backend, **video) == size


@pytest.mark.parametrize("family", FAMILIES)
def test_torchcodec_s_input_is_bit_identical(render, family):
    height, width = check_same_input(render, family, backend="torchcodec")
    assert height * width < 360 * 640
