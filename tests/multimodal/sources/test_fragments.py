# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The time range that a URL's fragment names."""

import math

import pytest

from vllm.utils.media_fragments import TimeRange, time_range_of


@pytest.mark.parametrize(
    ("fragment", "start", "end"),
    [
        ("t=10,20.5", 10, 20.5),
        ("t=npt:10,20", 10, 20),
        ("t=,20", 0, 20),
        ("t=10", 10, math.inf),
        ("t=02:00,1:02:03.5", 120, 3723.5),
        ("t=1,2&xywh=1,2,3,4&%74=3%2C4", 3, 4),
    ],
)
def test_spellings(fragment, start, end):
    assert time_range_of(f"http://a/b?t=7#{fragment}") == TimeRange(start, end)


@pytest.mark.parametrize("url", ["http://a/b?t=7", "http://a/b#top", "file:///a%23t=1"])
def test_other_urls_have_no_range(url):
    assert time_range_of(url) is None
