# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A file that torchcodec would misread goes to PyAV, visibly."""

from vllm.multimodal.video import VideoBackend

from ...loading.samples import fetch, watch_metrics
from ..clips import encode


def test_a_fallback_is_named():
    data = encode(container="mpegts")
    _, metadata = VideoBackend.load_bytes(data, 2, backend="torchcodec")
    assert metadata["video_backend"] == (
        "pyav (fallback from torchcodec: container mpegts)"
    )


def test_a_fallback_is_counted_by_cause():
    change = watch_metrics()
    fetch(encode(container="mpegts"), backend="torchcodec")
    cause = "container mpegts"
    assert change("fallbacks_total", backend="torchcodec", cause=cause) == 1
    labels = {"stage": "decode", "modality": "video", "backend": "pyav"}
    assert change("stage_seconds_count", **labels) == 1
