# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A decoder that cannot work stops the start, and not the first request."""

import pytest
import torch

from vllm.multimodal.loading.fallbacks import BackendRefusal
from vllm.multimodal.media import ImageMediaIO, VideoMediaIO
from vllm.multimodal.media import video_warmup as warmup
from vllm.multimodal.media.video_warmup import warm_up
from vllm.multimodal.prepare.fit import FrameFit, offering_frame_fit
from vllm.multimodal.video_decoders.nvdec import backend as nvdec
from vllm.platforms import current_platform
from vllm.renderers import ChatParams

from ..loading.test_startup import start
from .clips import encode
from .nvdec.test_nvdec import NVDEC, drive_with, gpu


@pytest.mark.parametrize(
    "video",
    [
        {"backend": "nvdec"},
        {"backend": "pynvvideocodec"},
        {"video_backend": "pynvvideocodec"},
        {"backend": "torchcodec", "device": "cuda"},
        {"backend": "deepstream"},
    ],
    ids=str,
)
def test_a_gpu_backend_without_a_gpu_stops_the_start(tmp_path, monkeypatch, video):
    monkeypatch.setattr(current_platform, "is_cuda", lambda: False)
    with pytest.raises(ValueError, match="needs an NVIDIA GPU"):
        start(tmp_path, **video)


def test_a_missing_driver_library_is_named(monkeypatch):
    def load_nvdec():
        raise ImportError("libnvcuvid.so.1: cannot open shared object file")

    drive_with(monkeypatch, load=load_nvdec)
    with pytest.raises(ValueError, match="cannot open.*NVIDIA_DRIVER_CAPABILITIES"):
        warmup.warm_up("nvdec", {})


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (torch.OutOfMemoryError(), "no memory left"),
        (BackendRefusal("a decoding error"), "refused a test clip.*a decoding error"),
    ],
)
def test_a_refused_test_clip_stops_the_start_with_its_cause(
    monkeypatch, error, message
):
    def check_card(*_):
        raise error

    drive_with(monkeypatch, load=int)
    monkeypatch.setattr(nvdec, "_pool", nvdec.DecoderPool(1, 1))
    monkeypatch.setattr(nvdec, "check_card", check_card)
    with pytest.raises(ValueError, match=message):
        warmup.warm_up("nvdec", {})


def test_warming_up_tries_the_decoders_options(tmp_path):
    with pytest.raises(ValueError, match="hw_decoders must be"):
        start(tmp_path, backend="auto", hw_decoders=0).warmup(ChatParams())


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("backend", "options"),
    [("nvdec", {}), ("pynvvideocodec", {}), ("torchcodec", {"device": "cuda"})],
)
def test_warming_up_warns_without_mps(monkeypatch, backend, options):
    seen = []
    monkeypatch.setattr(warmup.logger, "warning", seen.append)
    warmup.warm_up(backend, options)
    has_mps = warmup._has_mps(warmup.decode_device())
    assert has_mps is not None
    assert len(seen) == (not has_mps)


@gpu
def test_after_the_warm_up_no_clip_compiles_a_kernel_or_builds_a_decoder(monkeypatch):
    from triton import knobs

    clips = [encode(c, size=(w, 170)) for c in ("h264", "hevc") for w in (200, 336)]
    clips.append(encode(params="keyint=5:sar=4/3", matrix=(0, 1, -1, 0)))
    warm_up("nvdec", {})
    monkeypatch.setattr(knobs.runtime, "jit_cache_hook", lambda **_: 1 / 0)
    drive_with(monkeypatch, build=lambda *_: 1 / 0)
    with offering_frame_fit(lambda: FrameFit(lambda *_: (64, 96), "bilinear")):
        loader = VideoMediaIO(ImageMediaIO(), 8, **NVDEC)
    for data in clips:
        assert loader.load_bytes(data)[0].shape == (8, 64, 96, 3)
