# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The families whose fit is found by watching their processor get the same input."""

import pytest

from .test_fit import (
    MORE_FAMILIES,
    NEEDED_OPTIONS,
    UNSLICED,
    check_same_input,
    edges,
    render,
    renderer_of,
)

__all__ = ["render", "renderer_of"]


@pytest.mark.parametrize(("family", "size"), MORE_FAMILIES.items())
def test_more_families_get_the_same_input(render, family, size):
    assert check_same_input(render, family, NEEDED_OPTIONS.get(family)) == size


@pytest.mark.parametrize(
    ("family", "options", "size"),
    [
        ("Qwen2VL", {"min_pixels": 3136, "max_pixels": 20_000}, (84, 168)),
        ("Qwen2_5_VL", {"videos_kwargs": edges(20_000)}, (84, 168)),
        ("Qwen3VL", edges(100_000), (96, 160)),
        ("Qwen3VL", {"max_pixels": 100_000}, (96, 160)),
        ("Qwen3VL", {"videos_kwargs": {"size": {"longest_edge": 100_000}}}, (96, 160)),
        ("Qwen3VL", {"cap_pixels_per_frame": True, "max_video_tokens": 8}, (64, 96)),
        ("Qwen3VL", {"resample": 2}, (160, 288)),
        ("Glm4v", edges(100_000), (84, 168)),
        ("LlavaOnevision", {"videos_kwargs": {"resample": 2}}, (384, 384)),
        ("Qwen2_5Omni", {"min_pixels": 3136, "max_pixels": 20_000}, (84, 168)),
        ("Qwen2_5Omni", {"size": {"longest_edge": 150_000}}, (280, 504)),
        ("Qwen3OmniMoe", {"videos_kwargs": edges(20_000)}, (96, 160)),
        ("Gemma4", {"max_soft_tokens": 560, "resample": 2}, (288, 528)),
        ("Gemma4", {"images_kwargs": {"resample": 2}}, (288, 528)),
        ("InternVLHf", {"videos_kwargs": {"resample": 2}}, (112, 112)),
        ("MiniCPMV4_6", {"max_slice_nums": 1, "downsample_mode": "4x"}, (336, 588)),
        # Slices are cut from the whole picture.
        ("MiniCPMV4_6", {"images_kwargs": {"max_slice_nums": 1}}, (360, 640)),
        # The earlier versions never slice a frame, and may be told not to resize it.
        ("MiniCPMV", {"max_slice_nums": 4, "scale_resolution": 224}, (168, 294)),
        ("MiniCPMO", {"max_slice_nums": 4, "scale_resolution": 224}, (168, 294)),
        ("MiniCPMV", {"slice_mode": False}, (360, 640)),
        ("Qwen3VL", edges(10**8, 1_450_000), (384, 672)),
        # Not a fixed point; much larger; nearest neighbour; sampled again.
        ("Qwen2VL", {"min_pixels": 50_176, "max_pixels": 50_176}, (360, 640)),
        ("Qwen3VL", edges(10**8, 10**7 // 4), (360, 640)),
        ("Qwen3VL", {"resample": 0}, (360, 640)),
        ("InternVLHf", {"resample": 0}, (360, 640)),
    ],
)
def test_request_options_choose_the_size(render, family, options, size):
    assert check_same_input(render, family, options) == size


def test_embedding_gemma_does_not_inherit_gemma_s_fit(renderer_of):
    from vllm.model_executor.models.embedding_gemma2 import (
        EmbeddingGemma2ProcessingInfo,
    )

    info = renderer_of("Gemma4").mm_processor.info
    derived = EmbeddingGemma2ProcessingInfo(info.ctx)
    derived.get_hf_processor = info.get_hf_processor
    assert derived.get_video_frame_fit({}) is None


def test_minicpm_ocr_does_not_inherit_minicpm_s_fit(renderer_of):
    from vllm.model_executor.models.minicpm_ocr import MiniCPMOcrProcessingInfo

    context = renderer_of("MiniCPMV4_6").mm_processor.info.ctx
    assert MiniCPMOcrProcessingInfo(context).get_video_frame_fit(UNSLICED) is None


def test_a_minicpm_checkpoint_with_another_processor_gets_no_fit(
    renderer_of, monkeypatch
):
    info = renderer_of("MiniCPMV").mm_processor.info
    monkeypatch.delattr(type(info.get_image_processor()), "find_best_resize")
    assert info.get_video_frame_fit({}) is None


def test_one_request_s_fit_leaves_another_s_processor_alone(renderer_of):
    info = renderer_of("InternVLHf").mm_processor.info
    in_use = info.get_hf_processor()
    assert info.get_video_frame_fit({"resample": 2}).filter == "bilinear"
    assert in_use.video_processor.resample == 3
