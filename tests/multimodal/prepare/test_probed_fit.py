# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A probed fit resizes only the sizes for which the processor bears it out."""

from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import torch
import transformers as hf
from torch.nn.functional import interpolate

from vllm.multimodal.prepare.probed_fit import probed_frame_fit

SOURCE = (360, 640)


def fit_of(part, as_images=False, **options):
    parts = SimpleNamespace(image_processor=part, video_processor=part)
    context = SimpleNamespace(get_hf_processor_kwargs=lambda *_, scope: options)
    info = SimpleNamespace(get_hf_processor=lambda **_: parts, ctx=context)
    return probed_frame_fit(info, {}, as_images=as_images)


def shrink(frames):
    return interpolate(frames, (32, 48), mode="bicubic", antialias=True)


def processor(change):
    def process(videos, **options):
        return {"pixels": change(torch.from_numpy(videos[0]).permute(0, 3, 1, 2))}

    return process


@pytest.mark.parametrize(
    ("change", "size"),
    [
        (lambda frames: shrink(frames) / 255, (32, 48)),
        (lambda frames: shrink(frames / 255), SOURCE),
        (lambda frames: shrink(frames[..., 1:]), SOURCE),
        (lambda frames: [shrink(frames), torch.tensor(frames.shape)], SOURCE),
        (lambda frames: shrink(frames.view(1, 3, 101, 151)), SOURCE),
    ],
    ids=["exact", "floats", "crops first", "keeps the size", "fails"],
)
def test_only_an_exact_resize_is_taken_over(change, size):
    assert fit_of(processor(change)).target(8, SOURCE) == size


def test_minicpm_s_slices_need_the_whole_picture():
    images = hf.MiniCPMV4_6ImageProcessor()
    assert fit_of(images, True).target(8, (720, 1280)) == (720, 1280)
    assert fit_of(images, True, max_slice_nums=1).target(8, (720, 1280)) == (336, 616)


@pytest.mark.parametrize(
    "options", [{"do_resize": False}, {"size": "large"}, {"device": "meta"}]
)
def test_no_fit_without_a_resize_on_the_cpu(options):
    assert fit_of(hf.InternVLVideoProcessor()) is not None
    assert fit_of(hf.InternVLVideoProcessor(), **options) is None


def test_a_size_is_tried_once_and_a_huge_one_never():
    done = []

    def change(frames):
        done.append(shrink(frames))
        return done[-1]

    fit = fit_of(processor(change))
    assert [fit.target(count, SOURCE) for count in (2, 8, 8)] == [(32, 48)] * 3
    assert fit.target(8, (16, 16)) == (16, 16)
    assert len(done) == 2


def test_other_threads_resize_undisturbed():
    def change(frames):
        with ThreadPoolExecutor(1) as other:
            other.submit(interpolate, frames, (8, 8)).result()
        return shrink(frames)

    assert fit_of(processor(change)).target(8, SOURCE) == (32, 48)


@pytest.mark.parametrize(("threads", "has_fit"), [("1", True), ("4", False)])
def test_floats_are_resized_early_only_on_one_thread(threads, has_fit, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", threads)
    assert (fit_of(hf.Molmo2VideoProcessor()) is not None) == has_fit


def test_smolvlm_s_second_resize_is_never_taken_for_its_first():
    fit = fit_of(hf.SmolVLMVideoProcessor(size={"longest_edge": 640}))
    assert fit.target(8, (720, 1280)) == SOURCE
    # The first is skipped at this size, but would not be after the second.
    assert fit.size(8, *SOURCE) == (364, 364)
    assert fit.target(8, SOURCE) == SOURCE
