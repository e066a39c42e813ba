# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""InternVL takes the decoders' bytes, and normalises them once."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch

from vllm import distributed
from vllm.config import ModelConfig, VllmConfig, set_current_vllm_config
from vllm.model_executor.layers.fusion.mm_input_norm import IdentityInputNorm
from vllm.model_executor.model_loader.utils import process_weights_after_loading
from vllm.model_executor.models.internvl import InternVLChatModel
from vllm.multimodal.loading.repeats import DecodedMediaCache
from vllm.multimodal.utils import group_and_batch_mm_items
from vllm.platforms import current_platform
from vllm.renderers import renderer_from_config
from vllm.utils.torch_utils import set_default_torch_dtype

from ..tiny_video_models import model_config
from ..video_decoders.clips import assert_close
from ..video_decoders.test_frame_sink import decode_through_a_sink
from .test_qwen2_5_patches import PHOTO, arena, assert_same_input, render, video

__all__ = ["arena", "render"]

BYTES = "pixel_values_flat_video"
DEVICES = ["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)]
TOWER = {
    "hidden_size": 64,
    "intermediate_size": 32,
    "num_attention_heads": 1,
    "num_hidden_layers": 1,
    "qkv_bias": True,
    "qk_normalization": False,
    "hidden_act": "gelu",
    "norm_type": "layer_norm",
    "layer_norm_eps": 1e-6,
    "initializer_factor": 1.0,
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("model")


@pytest.fixture(scope="module")
def renderer(folder):
    config = model_config("InternVL", folder, dtype="float32", mm_processor_cache_gb=0)
    return renderer_from_config(VllmConfig(model_config=config))


@pytest.fixture
def model(renderer, folder, tmp_path, monkeypatch):
    """The real encoder, with random weights."""
    values = json.loads((folder / "config.json").read_text())
    values["vision_config"] |= TOWER
    values["text_config"]["hidden_size"] = 128
    values |= {"force_image_size": None, "ps_version": "v2", "select_layer": -1}
    (folder / "config.json").write_text(json.dumps(values))
    options = {"dtype": "float32", "trust_remote_code": True}
    options["mm_encoder_attn_backend"] = "TORCH_SDPA"
    config = VllmConfig(model_config=ModelConfig(str(folder), **options))
    # Only now, since an engine on the CPU would refuse it.
    config.model_config.get_multimodal_config().mm_encoder_only = True
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    with set_current_vllm_config(config):
        store = f"file://{tmp_path}/store"
        distributed.init_distributed_environment(1, 0, store, 0, "gloo")
        try:
            distributed.initialize_model_parallel()
            device = torch.device(current_platform.device_type)
            with set_default_torch_dtype(torch.float32), device:
                model = InternVLChatModel(vllm_config=config)
            torch.manual_seed(0)
            for weight in model.requires_grad_(False).parameters():
                weight.normal_(std=0.1)
            process_weights_after_loading(model, config.model_config, device)
            yield model
        finally:
            distributed.destroy_model_parallel()
            distributed.destroy_distributed_environment()


def clip_of(prompt):
    (item,) = prompt["mm_kwargs"]["video"]
    return item


@pytest.mark.parametrize("device", DEVICES)
def test_the_encoder_gives_the_same_output(
    render, renderer, arena, model, monkeypatch, device
):
    content = [PHOTO, video(12)]
    expected = render(content, is_early=False)
    decode_through_a_sink(monkeypatch, torch.device(device))
    prompt = render(content, arena)
    assert arena.offset_of(clip_of(prompt)[BYTES].data) == 0
    assert_same_input(prompt, expected)

    # Without the base's normalising on the device, the processor gives floats.
    with monkeypatch.context() as patch:
        patch.setattr(
            renderer.model_config.multimodal_config, "mm_device_do_normalize", False
        )
        floats = clip_of(render(content, arena))[BYTES].data
    assert floats.is_floating_point()
    device = model.mlp1[0].weight.device
    with monkeypatch.context() as patch:
        patch.setitem(model._modules, "input_norm", IdentityInputNorm())
        wanted = model.extract_feature(floats.to(device)).flatten(0, 1)

    # A clip that went through the host may be scheduled with one that did not.
    items = [clip_of(expected), clip_of(prompt)]
    ((_, planes),) = group_and_batch_mm_items(items, device=device)
    outputs = model.embed_multimodal(**planes)
    torch.testing.assert_close(outputs, (wanted, wanted), atol=1e-3, rtol=0)


@pytest.mark.parametrize("device", DEVICES)
def test_several_videos_go_through_the_processor(render, arena, monkeypatch, device):
    content = [video(12), video(20)]
    expected = render(content, is_early=False)
    decode_through_a_sink(monkeypatch, torch.device(device))
    assert_same_input(render(content, arena), expected)
    assert arena.memory is not None and arena.leased_bytes == 0


@pytest.mark.parametrize("device", DEVICES)
def test_a_repeat_is_uploaded(render, renderer, arena, monkeypatch, device):
    cache = DecodedMediaCache(1 << 24, "sha256")
    front_end = replace(renderer.media_front_end, repeats=cache)
    decodes = decode_through_a_sink(monkeypatch, torch.device(device))
    for _ in range(2):
        planes = clip_of(render([video(12)], arena, front_end=front_end))[BYTES].data
        assert arena.offset_of(planes) is not None
        np.testing.assert_array_equal(planes.permute(0, 2, 3, 1).cpu(), *decodes)


@pytest.mark.gpu
def test_nvdec_s_clip_stays_on_the_gpu(render, arena, monkeypatch):
    prompt = render([video(12)], arena, backend="nvdec", fallback=False)
    planes = clip_of(prompt)[BYTES].data
    assert planes.is_cuda and arena.offset_of(planes) == 0
    decodes = decode_through_a_sink(monkeypatch, torch.device("cpu"))
    assert prompt["prompt_token_ids"] == render([video(12)])["prompt_token_ids"]
    assert_close(planes.permute(0, 2, 3, 1).cpu().numpy(), *decodes)
