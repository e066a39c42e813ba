# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Each item's time, packets, fallbacks and failures reach Prometheus."""

import asyncio
import json
import re
from pathlib import Path
from types import SimpleNamespace

import pytest
from prometheus_client import REGISTRY

from vllm.multimodal.gpu_ipc_memory import MultiModalGPUMemoryPool
from vllm.multimodal.loading import stages
from vllm.multimodal.loading.metrics import media_metrics, recording_stages
from vllm.multimodal.media import MediaConnector
from vllm.v1.metrics.prometheus import unregister_vllm_metrics

from ..video_decoders.clips import data_url, encode


@pytest.fixture
def change():
    """How far a sample has moved since the test began."""

    def samples():
        return {
            (s.name.removeprefix("vllm:media_"), *sorted(s.labels.items())): s.value
            for family in REGISTRY.collect()
            for s in family.samples
        }

    unregister_vllm_metrics()  # As the engine's logger does.
    media_metrics().register()
    before = samples()

    def of(name, **labels):
        key = (name, *sorted(labels.items()))
        return samples().get(key, 0) - before.get(key, 0)

    return of


def fetch(data, **options):
    url = data_url(data)
    connector = MediaConnector({"video": {"num_frames": 2, **options}})
    return asyncio.run(connector.fetch_video_async(url))


def test_a_stage_excludes_those_inside_it(monkeypatch):
    clock = iter([0, 1, 3, 4, 8, 16])
    monkeypatch.setattr(stages, "time", SimpleNamespace(perf_counter=clock.__next__))
    with stages.tracing() as trace, stages.stage("decode"):
        with stages.stage("fit"):
            pass
        with stages.stage(None):
            pass
    assert trace.seconds == {"fit": 2, "decode": 10}


@pytest.mark.parametrize("backend", ["opencv", "pyav", "torchcodec"])
def test_each_stage_of_a_video_is_timed_once(change, backend):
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


def test_a_fallback_is_counted_by_cause(change):
    fetch(encode(container="mpegts"), backend="torchcodec")
    cause = "container mpegts"
    assert change("fallbacks_total", backend="torchcodec", cause=cause) == 1
    labels = {"stage": "decode", "modality": "video", "backend": "pyav"}
    assert change("stage_seconds_count", **labels) == 1


def test_failures_are_counted_by_cause(change, monkeypatch, tmp_path):
    with pytest.raises(ValueError):
        fetch(b"<html>", backend="pyav")
    monkeypatch.setenv("VLLM_MAX_VIDEO_PACKETS", "3")
    with pytest.raises(ValueError):
        fetch(encode(), backend="pyav")
    connector = MediaConnector(allowed_local_media_path=str(tmp_path))
    with pytest.raises(FileNotFoundError):
        connector.fetch_image((tmp_path / "gone").as_uri())
    for modality, backend, cause in [
        ("video", "pyav", "invalid"),
        ("video", "pyav", "over_limit"),
        ("image", "none", "unreadable_file"),
    ]:
        labels = {"modality": modality, "backend": backend, "cause": cause}
        assert change("failures_total", **labels) == 1


def test_leases_show_while_they_last(change):
    with MultiModalGPUMemoryPool(100).acquire(30):
        assert change("gpu_pool_used_bytes", pool="decode") == 30
    assert change("gpu_pool_used_bytes", pool="decode") == 0


def test_the_dashboard_shows_exactly_our_metrics():
    root = Path(__file__).parents[3]
    path = root / "examples/observability/dashboards/grafana/media_front_end.json"
    panels = json.loads(path.read_text())["panels"]
    queries = " ".join(t["expr"] for panel in panels for t in panel["targets"])
    shown = re.findall(r"vllm:media_\w+", queries)
    assert {re.sub("_(total|sum|count|bucket)$", "", name) for name in shown} == {
        metric.describe()[0].name for metric in vars(media_metrics()).values()
    }
