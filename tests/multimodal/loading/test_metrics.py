# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Each item's time, packets, fallbacks and failures reach Prometheus."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest
import regex as re

from vllm.exceptions import VLLMValidationError
from vllm.multimodal.loading import stages
from vllm.multimodal.loading.metrics import (
    failure_cause,
    media_metrics,
    recording_stages,
)
from vllm.multimodal.media import ImageMediaIO, MediaConnector

from ..video_decoders.clips import encode
from .samples import fetch, watch_metrics


def test_a_stage_excludes_those_inside_it(monkeypatch):
    clock = iter([0, 1, 3, 4, 8, 16])
    monkeypatch.setattr(stages, "time", SimpleNamespace(perf_counter=clock.__next__))
    with stages.tracing() as trace, stages.stage("decode"):
        with stages.stage("fit"):
            pass
        with stages.stage(None):
            pass
    assert trace.seconds == {"fit": 2, "decode": 10}


def test_an_items_stages_reach_prometheus_and_a_recording():
    change = watch_metrics()
    with recording_stages() as recorded:
        fetch(encode(), backend="opencv")
    for stage in ("fetch", "decode"):
        labels = {"stage": stage, "modality": "video", "backend": "opencv"}
        assert [change("stage_seconds_sum", **labels)] == pytest.approx(
            recorded[f"{stage}_secs"]
        )


def test_failures_are_counted_by_cause(tmp_path):
    change = watch_metrics()
    with pytest.raises(ValueError):
        fetch(b"<html>", backend="opencv")
    connector = MediaConnector(allowed_local_media_path=str(tmp_path))
    with pytest.raises(FileNotFoundError):
        connector.fetch_image((tmp_path / "gone").as_uri())
    for modality, backend, cause in [
        ("video", "opencv", "invalid"),
        ("image", "none", "unreadable_file"),
    ]:
        labels = {"modality": modality, "backend": backend, "cause": cause}
        assert change("failures_total", **labels) == 1


def test_the_dashboard_shows_exactly_our_metrics():
    root = Path(__file__).parents[3]
    path = root / "examples/observability/dashboards/grafana/media_front_end.json"
    panels = json.loads(path.read_text())["panels"]
    queries = " ".join(t["expr"] for panel in panels for t in panel["targets"])
    shown = re.findall(r"vllm:media_\w+", queries)
    assert {re.sub("_(total|sum|count|bucket)$", "", name) for name in shown} == {
        metric.describe()[0].name for metric in vars(media_metrics()).values()
    }


def test_a_limit_is_told_by_its_error_s_type_and_not_by_its_words(monkeypatch):
    assert failure_cause(ValueError("A file named VLLM_MAX_.mp4")) == "invalid"
    for name in ("IMAGE_PIXELS", "VIDEO_DECODE_PIXELS"):
        with monkeypatch.context() as patch, pytest.raises(ValueError) as caught:
            patch.setenv(f"VLLM_MAX_{name}", "1")
            fetch(encode(), backend="opencv")
        assert failure_cause(caught.value) == "over_limit"
    with pytest.raises(VLLMValidationError) as caught:
        ImageMediaIO(max_filesize_mb=1e-6).load_bytes(bytes(100))
    assert failure_cause(caught.value) == "over_limit"
