# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A filter that the GPU's kernels do not have must never reach them."""

from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

from vllm.multimodal.loading.fallbacks import BackendRefusal
from vllm.multimodal.media.auto_budget import _largest_output
from vllm.multimodal.prepare.fit import FrameFit, FrameOutput
from vllm.multimodal.prepare.gpu_fit import GpuFitter, resize_picture
from vllm.multimodal.video import VideoBackend
from vllm.multimodal.video_decoders.base import VideoTargetMetadata
from vllm.multimodal.video_decoders.fitting import load_fitted
from vllm.multimodal.video_decoders.job import make_sampler
from vllm.multimodal.video_decoders.libraries import pynv, torchcodec_cuda
from vllm.multimodal.video_decoders.nvdec import backend
from vllm.multimodal.video_decoders.planning.index import try_index

from ..video_decoders.clips import encode

SOURCE, SMALL = (96, 160), (32, 48)
SIZES = {"bicubic": SMALL, "lanczos": SOURCE, "float_bilinear": SOURCE}


def clip():
    return encode(size=SOURCE[::-1])


def fit_with(filter_):
    return FrameFit(lambda *_: SMALL, filter_)


class Planned(Exception):
    """Holds the job, just before a GPU is needed."""


def stop(job, *_):
    raise Planned(job)


@pytest.mark.parametrize(("filter_", "size"), SIZES.items())
@pytest.mark.parametrize("decoder", ["pynvvideocodec", "torchcodec"])
def test_gpu_decoders_plan_full_size_frames(decoder, filter_, size, monkeypatch):
    target = VideoTargetMetadata(num_frames=2, fps=-1, max_duration=300)
    if decoder == "torchcodec":
        for name in ("check_format", "_with_index", "_resident_frames", "_get_pool"):
            monkeypatch.setattr(torchcodec_cuda, name, lambda *_: None)
        monkeypatch.setattr(torchcodec_cuda, "NvdecClip", stop)
    else:
        monkeypatch.setattr(pynv, "PYNV", replace(pynv.PYNV, load=int, choose=stop))
        monkeypatch.setattr(backend, "check_card", lambda *_: None)
        pool = SimpleNamespace(in_line=nullcontext, slot_bytes=1)
        monkeypatch.setattr(backend, "_get_pool", lambda *_: pool)

    def load():
        if decoder == "torchcodec":
            sampler = make_sampler(VideoBackend, target, {})
            torchcodec_cuda.decode_torchcodec_cuda(try_index(clip()), sampler, None)
        VideoBackend.load_bytes(clip(), 2, backend=decoder, hw_decoders=1)

    with pytest.raises(Planned) as planned:
        load_fitted(fit_with(filter_), load)
    assert planned.value.args[0].shape == (2, *size, 3)


@pytest.mark.parametrize("filter_", ["lanczos", "float_bilinear"])
def test_the_kernels_refuse_them(filter_):
    output = FrameOutput(*SMALL, filter_)
    with pytest.raises(BackendRefusal, match=filter_):
        GpuFitter(try_index(clip()).format, output, torch.device("cpu"))
    with pytest.raises(BackendRefusal, match=filter_):
        resize_picture(torch.zeros((*SOURCE, 3), dtype=torch.uint8), output)


@pytest.mark.parametrize(("filter_", "size"), SIZES.items())
def test_gpu_memory_is_planned_for_the_size_that_is_decoded_to(filter_, size):
    info = SimpleNamespace(get_video_frame_fit=lambda _: fit_with(filter_))
    assert _largest_output(info, {}, SOURCE)[0] == FrameOutput(*size)
