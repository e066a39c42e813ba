# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Resizing while decoding must leave the model's input as it was."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest
import torch

from vllm.config import VllmConfig
from vllm.multimodal.hasher import MultiModalHasher
from vllm.multimodal.inputs import nested_tensors_equal
from vllm.multimodal.loading.front_end import MediaFrontEnd
from vllm.multimodal.media import ImageMediaIO, VideoMediaIO
from vllm.multimodal.media.base import MediaDecodedBudget
from vllm.multimodal.prepare.fit import FrameFit, offering_frame_fit
from vllm.multimodal.prepare.threads import single_threaded
from vllm.multimodal.video import VIDEO_LOADER_REGISTRY, VideoBackend
from vllm.multimodal.video_decoders.fitting import offered_frame_fit
from vllm.renderers import ChatParams, renderer_from_config
from vllm.utils.torch_utils import set_default_torch_num_threads

from ..tiny_video_models import model_config
from ..video_decoders.clips import assert_close, data_url, encode

QWEN = ["Qwen2VL", "Qwen2_5_VL", "Qwen3VL", "Qwen3VLMoe"]
FAMILIES = [*QWEN, "Glm4v", "InternVL", "LlavaOnevision"]
# With the size that each gives the clip.
MORE_FAMILIES = {
    "Qwen2_5Omni": (364, 644),
    "Qwen3OmniMoe": (352, 640),
    "Nemotron": (192, 320),
    "Gemma4": (288, 528),
    "Gemma4Unified": (288, 528),
    "InternVLHf": (112, 112),
    "MiniCPMV": (336, 602),
    "MiniCPMO": (336, 602),
    "MiniCPMV4_6": (336, 616),
    "MiniCPMV4_7": (336, 616),
}
UNSLICED = {"videos_kwargs": {"max_slice_nums": 1}}
NEEDED_OPTIONS = {"MiniCPMV4_6": UNSLICED, "MiniCPMV4_7": UNSLICED}
# The GPU does not have their filters.
CPU_FAMILIES = {"Molmo2": (378, 378), "SmolVLM": (36, 64)}
HALF = FrameFit(lambda frames, height, width: (80, 96), "bicubic")


def clip():
    return encode(frames=75, size=(640, 360), preset="ultrafast", g=25)


@pytest.fixture(scope="module")
def renderer_of(tmp_path_factory):
    @cache
    def create(family, **model_options):
        config = model_config(
            family,
            tmp_path_factory.mktemp(family),
            dtype="float32",
            max_model_len=16384,
            mm_processor_cache_gb=0,
            **model_options,
        )
        return renderer_from_config(VllmConfig(model_config=config))

    return create


@pytest.fixture
def render(renderer_of, monkeypatch):
    """Render a chat: its tokens, its tensors, and the size that was decoded to."""
    sizes = []
    load_bytes = VideoMediaIO.load_bytes

    def record(self, data):
        video = load_bytes(self, data)
        sizes.append(tuple(video[0].shape[1:3]))
        return video

    monkeypatch.setattr(VideoMediaIO, "load_bytes", record)

    def run(family, options=None, early=True, is_async=False, model=None, **video):
        renderer = renderer_of(family, **model or {})
        url = data_url(clip())
        content = [{"type": "video_url", "video_url": {"url": url}}]
        arguments = (
            [[{"role": "user", "content": content}]],
            ChatParams(
                chat_template_content_format=(
                    "openai" if family == "SmolVLM" else "string"
                ),
                media_io_kwargs={"video": {"num_frames": 6, **video}},
                mm_processor_kwargs=options,
            ),
        )
        extras = {"prompt_extras": {"mm_processor_kwargs": options}}
        with monkeypatch.context() as patch:
            if not early:
                patch.setattr(renderer, "media_front_end", MediaFrontEnd())
            # Nemotron sets video options at start, and then a request cannot add NVDEC.
            at_start = renderer.model_config.get_multimodal_config().media_io_kwargs
            if "video" in at_start and "backend" in video:
                patch.setitem(at_start["video"], "backend", video["backend"])
            if is_async:
                _, (prompt,) = asyncio.run(
                    renderer.render_chat_async(*arguments, **extras)
                )
            else:
                _, (prompt,) = renderer.render_chat(*arguments, **extras)
        (item,) = prompt["mm_kwargs"]["video"]
        return prompt["prompt_token_ids"], item.get_data(), sizes[-1]

    # Compiling Nemotron's processor would take longer than all these tests.
    with torch.compiler.set_stance("force_eager"):
        yield run


def pixels_in(data):
    (pixels,) = (value for name, value in data.items() if "pixel_values" in name)
    return torch.stack(pixels) if isinstance(pixels, list) else pixels


def check_same_input(render, family, options=None, **arguments):
    tokens, data, size = render(family, options, **arguments)
    stock_tokens, stock_data, full = render(family, options, early=False, **arguments)
    assert full == (360, 640)
    assert tokens == stock_tokens
    assert torch.equal(pixels_in(data), pixels_in(stock_data))
    assert data.keys() == stock_data.keys()
    # MiniCPM-V notes the size that it was given, but only to count tokens.
    names = data.keys() - {"video_image_sizes"}
    assert all(nested_tensors_equal(data[name], stock_data[name]) for name in names)
    return size


@pytest.mark.parametrize("family", FAMILIES)
def test_model_input_is_bit_identical(render, family):
    height, width = check_same_input(render, family)
    assert height * width < 360 * 640


def test_async_rendering_fits_too(render):
    assert check_same_input(render, "Qwen3VL", is_async=True) == (160, 288)


def edges(longest, shortest=4096):
    return {"size": {"shortest_edge": shortest, "longest_edge": longest}}


def test_no_early_resize_where_the_processor_samples_again(render):
    assert check_same_input(render, "Qwen3VL", min_frames=75) == (360, 640)


@pytest.mark.parametrize("family", ["Qwen2_5Omni", "Qwen3OmniMoe", "Nemotron"])
def test_asking_for_the_soundtrack_keeps_the_fit(renderer_of, family):
    info = renderer_of(family).mm_processor.info
    frame_fit = info.get_video_frame_fit({"use_audio_in_video": True})
    assert frame_fit.target(6, (360, 640)) == MORE_FAMILIES[family]


def test_nemotron_keeps_the_full_size_when_it_resizes_floats(render):
    model = {"mm_device_do_normalize": False}
    assert check_same_input(render, "Nemotron", model=model) == (360, 640)


def test_a_derived_model_that_resizes_by_itself_gets_no_fit(renderer_of):
    from vllm.model_executor.models.clef_omni import ClefOmniProcessingInfo

    context = renderer_of("Qwen3OmniMoe").mm_processor.info.ctx
    assert ClefOmniProcessingInfo(context).get_video_frame_fit({}) is None


@pytest.mark.gpu
@pytest.mark.parametrize("family", [*FAMILIES, *MORE_FAMILIES, *CPU_FAMILIES])
def test_nvdec_gives_the_same_tokens_and_close_pixels(render, family):
    video = {"video_backend": "opencv"} if family == "Molmo2" else {}
    on_gpu = {"backend": "nvdec", "fallback": False}
    options = NEEDED_OPTIONS.get(family)
    tokens, data, size = render(family, options, **on_gpu, **video)
    cpu_tokens, cpu_data, _ = render(family, options, early=False, **video)
    pixels, cpu_pixels = pixels_in(data), pixels_in(cpu_data)
    assert tokens == cpu_tokens
    assert (size == (360, 640)) == (family in CPU_FAMILIES)
    # Some processors normalise; bring those back to levels of 255.
    levels = 255 / float(cpu_pixels.max() - cpu_pixels.min())
    assert_close(*(np.rint(p.float().numpy() * levels) for p in (pixels, cpu_pixels)))


def load(frame_fit, data, budget=None, **options):
    with offering_frame_fit(lambda: frame_fit):
        video_io = VideoMediaIO(ImageMediaIO(decoded_budget=budget), **options)
    return video_io.load_bytes(data)


@pytest.mark.parametrize("backend", ["opencv", "torchcodec"])
def test_budget_is_charged_the_resized_bytes(backend, monkeypatch):
    monkeypatch.setenv("VLLM_MAX_MEDIA_REQUEST_DECODE_BYTES", "1000000")
    budget = MediaDecodedBudget()
    frames, _ = load(HALF, clip(), budget, num_frames=8, backend=backend)
    assert budget.used == frames.nbytes == 8 * 80 * 96 * 3
    with pytest.raises(ValueError, match="VLLM_MAX_MEDIA_REQUEST_DECODE_BYTES"):
        load(None, clip(), MediaDecodedBudget(), num_frames=8, backend=backend)


def test_frames_added_after_decoding_bring_back_the_full_size():
    by_count = FrameFit(lambda frames, height, width: (600 // frames, 96), "bicubic")
    budget = MediaDecodedBudget()
    frames, _ = load(by_count, clip(), budget, video_backend="clef_omni", fps=1)
    assert frames.shape == (4, 360, 640, 3)
    assert budget.used == frames.nbytes


def test_custom_loaders_get_full_size_frames():
    @VIDEO_LOADER_REGISTRY.register("test_fit_cropping")
    class Cropping(VideoBackend):
        @classmethod
        def load_bytes(cls, data, **kwargs):
            frames, metadata = super().load_bytes(data, **kwargs)
            return frames[:, 100:300], metadata

    frames, _ = load(HALF, clip(), num_frames=2, video_backend="test_fit_cropping")
    assert frames.shape == (2, 200, 640, 3)


def test_a_request_cannot_name_a_fit():
    frames, _ = VideoMediaIO(ImageMediaIO(), 2, frame_fit=HALF).load_bytes(clip())
    assert frames.shape == (2, 360, 640, 3)
    assert offered_frame_fit(VideoBackend) is None


def test_two_sizes_never_share_a_cache_key():
    def key(height, width):
        with offering_frame_fit(
            lambda: FrameFit(lambda *_: (height, width), "bicubic")
        ):
            video = VideoMediaIO(ImageMediaIO(), 60).load_bytes(clip())
        # Smaller frames would be hashed themselves, in place of the file.
        assert video[0].nbytes > len(clip())
        return MultiModalHasher.hash_kwargs("blake3", video=video.with_media(video[0]))

    assert key(180, 320) == key(180, 320)
    assert len({key(180, 320), key(320, 180), key(320, 320)}) == 3


def test_decode_threads_run_torch_alone_and_leave_other_threads_be(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    with set_default_torch_num_threads(3):
        with single_threaded(), ThreadPoolExecutor(1) as other:
            assert torch.get_num_threads() == 1
            assert other.submit(torch.get_num_threads).result() == 3
        assert torch.get_num_threads() == 3
