# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""What a URL's fragment names."""

import math

import pytest

from vllm.utils.media_fragments import (
    TimeRange,
    check_fragment,
    time_range_of,
    tracks_of,
    uuid_of_part,
)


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


def test_tracks():
    assert tracks_of("http://a/b?track=0#track=R%C3%BCck%20cam&t=1&track=2") == (
        "Rück cam",
        "2",
    )


def test_a_name_that_is_not_applied_is_refused_if_it_may_ask_for_something():
    check_fragment("http://a/b.png#averageHue=7&top", ("bytes",))
    check_fragment("http://a/b#t=1&track=2&top", ("t", "track"))
    for fragment, applied in [("xywh=1,2,3,4", ()), ("t=1", ()), ("T=1", ("t",))]:
        with pytest.raises(ValueError, match="not supported"):
            check_fragment(f"http://a/b#{fragment}", applied)


@pytest.mark.parametrize("fragment", ["#t=1,2", "#track=1", "#bytes=0-9&t=1"])
def test_a_uuid_takes_the_fragment_that_chooses_a_part(fragment):
    for uuid in ("a", f"a{fragment}"):
        assert uuid_of_part(uuid, f"http://a/b{fragment}") == f"a{fragment}"
    assert uuid_of_part("a", "http://a/b#top") == "a"
