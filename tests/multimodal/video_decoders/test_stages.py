# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A planned decode reports its stages, its packets and its failures."""

import pytest

from vllm.multimodal.loading.metrics import recording_stages

from ..loading.samples import fetch, watch_metrics
from .backends import CPU_BACKENDS
from .clips import encode


@pytest.mark.parametrize("backend", CPU_BACKENDS)
def test_each_stage_of_a_video_is_timed_once(backend):
    change = watch_metrics()
    with recording_stages() as recorded:
        fetch(encode(g=10), backend=backend)
    for stage in ("fetch", "wait", "index", "decode", "fit"):
        labels = {"stage": stage, "modality": "video", "backend": backend}
        assert change("stage_seconds_count", **labels) == 1
        assert [change("stage_seconds_sum", **labels)] == pytest.approx(
            recorded[f"{stage}_secs"]
        )
    decoded, skipped = (
        change("packets_total", backend=backend, outcome=outcome)
        for outcome in ("decoded", "skipped")
    )
    assert decoded + skipped == 40
    assert (skipped > 20) == (backend != "opencv")


def test_an_open_group_has_packets_that_are_decoded_twice():
    change = watch_metrics()
    data = encode(params="keyint=12:open-gop=1:bframes=4")
    frames, _ = fetch(data, backend="pyav", num_frames=40)
    assert len(frames) == 40
    assert change("packets_total", backend="pyav", outcome="decoded") > 40
    assert change("packets_total", backend="pyav", outcome="skipped") == 0


def test_a_failure_is_counted_under_its_backend(monkeypatch):
    change = watch_metrics()
    monkeypatch.setenv("VLLM_MAX_VIDEO_PACKETS", "3")
    for data, cause in [(b"<html>", "invalid"), (encode(), "over_limit")]:
        with pytest.raises(ValueError):
            fetch(data, backend="pyav")
        assert (
            change("failures_total", modality="video", backend="pyav", cause=cause) == 1
        )
