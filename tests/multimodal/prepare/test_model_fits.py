# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A fit is shared by the requests whose options are equal, and by no others."""

from dataclasses import replace
from types import MappingProxyType

import pytest

from vllm.multimodal.prepare import model_fits
from vllm.multimodal.prepare.fit import FrameFit

from ..tiny_models import make_renderer


@pytest.fixture(scope="module")
def front_end(tmp_path_factory):
    return make_renderer("Qwen2VL", tmp_path_factory.mktemp("model")).media_front_end


@pytest.fixture
def fit_for(front_end):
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


def to_size(filter_, size=(64, 64)):
    return FrameFit(lambda *_: size, filter_)


@pytest.mark.parametrize(
    ("fit", "backend", "videos", "start"),
    [
        (None, "opencv", 1, "Video is not resized early"),
        (to_size("bicubic", (9000, 9000)), "opencv", 1, "Video is not resized early"),
        (to_size("lanczos"), "pynvvideocodec", 1, "Video that NVDEC decodes"),
        (to_size("lanczos"), "opencv", 1, None),
        (to_size("bicubic"), "pynvvideocodec", 1, None),
        (None, "opencv", 0, None),
    ],
)
def test_the_start_says_when_a_model_gains_nothing(
    front_end, monkeypatch, fit, backend, videos, start
):
    info, lines = front_end.processor.info, []
    monkeypatch.setattr(info, "get_video_frame_fit", lambda _: fit)
    monkeypatch.setattr(info, "allowed_mm_limits", {"video": videos})
    options = {"video": {"backend": backend}}
    monkeypatch.setattr(info.ctx.get_mm_config(), "media_io_kwargs", options)
    monkeypatch.setattr(model_fits.logger, "info", lambda line, *_: lines.append(line))
    replace(front_end, fits=model_fits.ModelFits(info)).warm_up()
    assert [line.startswith(start) for line in lines] == ([True] if start else [])
