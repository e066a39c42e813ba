# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A fit is shared by the requests whose options are equal, and by no others."""

from types import MappingProxyType

import pytest

from ..tiny_models import make_renderer


@pytest.fixture(scope="module")
def fit_for(tmp_path_factory):
    front_end = make_renderer("Qwen2VL", tmp_path_factory.mktemp("m")).media_front_end

    def get(options):
        extras = {"mm_processor_kwargs": options}
        return front_end.context(options, extras, True).get_frame_fit()

    return get


def edges(longest):
    return {"shortest_edge": 3136, "longest_edge": longest}


def test_equal_options_share_a_fit(fit_for):
    small = fit_for({"size": edges(20_000), "resample": 2})
    large = fit_for({"size": edges(40_000), "resample": 2})
    assert fit_for({"resample": 2, "size": edges(20_000)}) is small
    assert [f.size(4, 360, 640) for f in (small, large)] == [(84, 168), (140, 252)]


def test_a_caller_may_change_its_options_afterwards(fit_for):
    options = {"videos_kwargs": {"size": edges(20_000)}}
    fit_for(options)
    options["videos_kwargs"]["size"]["longest_edge"] = 40_000
    assert fit_for(options).size(4, 360, 640) == (140, 252)
    fit = fit_for({"videos_kwargs": {"size": edges(20_000)}})
    assert fit.size(4, 360, 640) == (84, 168)


def test_options_that_are_not_json_get_their_own_fit(fit_for):
    for longest, size in [(20_000, (84, 168)), (40_000, (140, 252))]:
        fit = fit_for(MappingProxyType({"size": edges(longest)}))
        assert fit.size(4, 360, 640) == size
