# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Images prepared in the decode threads give the model what the processor would."""

import base64
import io
import json
import os
import subprocess
import sys
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from torchcodec.decoders import decode_jpeg

from vllm.config import ModelConfig, VllmConfig
from vllm.multimodal import gpu_ipc_memory
from vllm.multimodal.image_decoders import nvjpeg
from vllm.multimodal.loading.front_end import MediaFrontEnd
from vllm.multimodal.loading.stages import tracing
from vllm.multimodal.media import ImageMediaIO
from vllm.multimodal.prepare import prepared_image
from vllm.multimodal.video_decoders.base import BackendRefusal
from vllm.renderers import ChatParams, renderer_from_config

from ..tiny_models import write_model
from ..video_decoders.clips import picture

FAMILIES = ["Qwen2VL", "Qwen2_5_VL", "Qwen3VL", "InternVL"]


def image_file(kind="JPEG", mode="RGB", size=(1500, 810), turn=None, **options):
    image = Image.fromarray(picture(3, *size))
    if mode == "I;16":
        image = Image.fromarray(np.asarray(image)[..., 0].astype(np.uint16) * 3)
    else:
        image = image.convert(mode)
    if mode == "RGBA":
        image.putalpha(image.getchannel("R"))
    if turn:
        options["exif"] = Image.Exif()
        options["exif"][0x0112] = turn
    if kind == "MPO":
        options |= {"save_all": True, "append_images": [image.reduce(2)]}
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


ORDINARY = {
    "plain": {},
    "4:4:4": {"subsampling": 0},
    "4:2:2": {"subsampling": 1},
    "odd size": {"size": (333, 211)},
    **{f"orientation {turn}": {"turn": turn} for turn in range(2, 9)},
    "a phone's, with a second picture": {"kind": "MPO", "turn": 3},
}
UNUSUAL = {
    "progressive": {"progressive": True},
    "CMYK": {"mode": "CMYK"},
    "grey": {"mode": "L"},
    "stored as RGB": {"keep_rgb": True},
    "alpha": {"kind": "PNG", "mode": "RGBA"},
    "16 bits": {"kind": "PNG", "mode": "I;16"},
    "palette": {"kind": "GIF", "mode": "P"},
}


@pytest.fixture(scope="module")
def renderer_of(tmp_path_factory):
    @cache
    def create(family, backend="pil"):
        write_model(family, folder := tmp_path_factory.mktemp(family))
        config = ModelConfig(
            str(folder),
            trust_remote_code=True,
            dtype="float32",
            max_model_len=16384,
            mm_processor_cache_gb=0.001,
            mm_ipc_gpu_memory_gb=0.5,
            media_io_kwargs={"image": {"image_backend": backend}},
        )
        return renderer_from_config(VllmConfig(model_config=config))

    return create


@pytest.fixture
def render(renderer_of, monkeypatch):
    """Tokens, hashes and tensors; and whether the prepared pixels were used."""
    monkeypatch.setattr(gpu_ipc_memory, "_GLOBAL_POOL", None)
    looked_at, load = [], prepared_image.PreparedImage.load
    made, init = [], prepared_image.PreparedImage.__init__
    patch = monkeypatch.setattr
    patch(
        prepared_image.PreparedImage, "load", lambda s: looked_at.append(1) or load(s)
    )
    patch(
        prepared_image.PreparedImage, "__init__", lambda *a: made.append(1) or init(*a)
    )

    def run(family, *files, options=None, early=True, backend="pil"):
        renderer = renderer_of(family, backend)
        renderer.clear_mm_cache()
        made.clear(), looked_at.clear()
        urls = [f"data:x/y;base64,{base64.b64encode(f).decode()}" for f in files]
        content = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
        with monkeypatch.context() as inner:
            if not early:
                inner.setattr(renderer, "media_front_end", MediaFrontEnd())
            _, (prompt,) = renderer.render_chat(
                [[{"role": "user", "content": content}]],
                ChatParams(
                    chat_template_content_format="string", mm_processor_kwargs=options
                ),
                prompt_extras={"mm_processor_kwargs": options},
            )
        tensors = [item.get_data() for item in prompt["mm_kwargs"]["image"]]
        was_used = bool(made) and not looked_at
        return prompt["prompt_token_ids"], prompt["mm_hashes"], tensors, was_used

    return run


def assert_identical(render, family, *files, backend="pil", **options):
    tokens, hashes, tensors, was_used = render(
        family, *files, backend=backend, **options
    )
    expected = render(family, *files, early=False, **options)
    assert tokens == expected[0]
    assert (hashes == expected[1]) == (backend == "pil")
    torch.testing.assert_close(tensors, expected[2], rtol=0, atol=0)
    return was_used


@pytest.mark.parametrize("family", ["Qwen3VL", "InternVL"])
@pytest.mark.parametrize("kind", ["plain", "odd size", "orientation 6", *UNUSUAL])
def test_the_cpu_is_bit_identical(render, family, kind):
    assert assert_identical(render, family, image_file(**(ORDINARY | UNUSUAL)[kind]))


@pytest.mark.parametrize("family", FAMILIES)
def test_several_images_keep_their_order(render, family):
    files = [image_file(), image_file(size=(200, 640)), image_file()]
    assert assert_identical(render, family, *files)


@pytest.mark.parametrize(
    ("family", "options", "is_early"),
    [
        ("Qwen2VL", {"min_pixels": 200704, "max_pixels": 200704}, True),
        ("Qwen3VL", {"size": {"shortest_edge": 4096, "longest_edge": 90000}}, True),
        ("Qwen3VL", {"max_pixels": 90000}, None),
        ("Qwen3VL", {"images_kwargs": {"size": {"longest_edge": 90000}}}, None),
        ("Qwen3VL", {"resample": 2}, False),
        ("InternVL", {"max_dynamic_patch": 6}, True),
        ("InternVL", {"dynamic_image_size": False}, True),
    ],
)
def test_a_requests_options_hold(render, family, options, is_early):
    was_used = assert_identical(render, family, image_file(), options=options)
    assert is_early in (None, was_used)


def test_whoever_looks_at_a_prepared_image_sees_the_real_one():
    real = Image.fromarray(picture(1, 40, 30))
    image = prepared_image.PreparedImage((30, 40), real.copy, None, None)
    assert image.size == real.size
    np.testing.assert_array_equal(image.resize((9, 9)), real.resize((9, 9)))


@pytest.mark.parametrize("kind", ["JPEG", "MPO"])
@pytest.mark.parametrize("turn", range(10))
def test_orientation_is_read_as_pillow_does(turn, kind):
    """torchcodec turns pictures on the CPU too, so that decoder will do."""
    data = image_file(kind, size=(40, 24), turn=turn)
    header = Image.open(io.BytesIO(data))
    stored = decode_jpeg(nvjpeg.without_exif(data)).permute(1, 2, 0)
    upright = nvjpeg._upright(stored, nvjpeg.orientation_of(header))
    np.testing.assert_array_equal(upright, ImageOps.exif_transpose(header))


def check_for_nvjpeg(data):
    nvjpeg.check_file(Image.open(io.BytesIO(data)), data)


@pytest.mark.parametrize("kind", UNUSUAL)
def test_unusual_files_are_kept_from_nvjpeg(kind):
    with pytest.raises(BackendRefusal):
        check_for_nvjpeg(image_file(**UNUSUAL[kind]))


@pytest.mark.parametrize(
    "options", [{}, {"restart_marker_rows": 1}, {"kind": "MPO"}], ids=str
)
def test_only_a_whole_scan_goes_to_nvjpeg(options):
    data = image_file(**options)
    check_for_nvjpeg(data + b"\xff\xe1 a phone's trailer")
    head, tail = data[:5000], data[5000:]
    with pytest.raises(BackendRefusal, match="cut short"):
        check_for_nvjpeg(head)
    with pytest.raises(BackendRefusal, match="damaged scan"):
        check_for_nvjpeg(head + b"\xff\x5a" + tail)


@pytest.mark.parametrize("is_prepared", [False, True])
@pytest.mark.parametrize(
    ("error", "cause"),
    [
        (torch.OutOfMemoryError("CUDA out of memory"), "a lack of GPU memory"),
        (RuntimeError("Triton Error [CUDA]: out of memory"), "a GPU error"),
    ],
)
def test_a_fault_of_the_gpu_leaves_the_image_to_pillow(
    renderer_of, monkeypatch, error, cause, is_prepared
):
    def fail(*args):
        raise error

    monkeypatch.setattr(nvjpeg, "decode_jpeg", fail)
    loaders = [ImageMediaIO(image_backend=name) for name in ("nvjpeg", "pil")]
    if is_prepared:
        context = renderer_of("Qwen3VL").media_front_end.context(None, {}, False)
        loaders[0].offer = loaders[1].offer = context.get_image_offer()
    with tracing() as trace:
        image, expected = (one.load_bytes(image_file()).media for one in loaders)
    assert trace.fallbacks == [("nvjpeg", cause)]
    np.testing.assert_array_equal(image, expected)
    if is_prepared:
        assert torch.equal(image.prepared[1], expected.prepared[1])


def test_chroma_is_smoothed_as_libjpeg_does():
    done = subprocess.run(
        [sys.executable, "-m", f"{__package__}.jpeg_chroma_cases"],
        cwd=Path(__file__).parents[__package__.count(".") + 1],
        env={**os.environ, "TRITON_INTERPRET": "1", "CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    full, *subsampled = json.loads(done.stdout.splitlines()[-1])
    assert full[0] == full[1]
    for before, after in subsampled:
        assert after < 0.75 < 2 < before


def test_nvjpeg_without_a_gpu_stops_the_start(renderer_of, monkeypatch):
    monkeypatch.setattr(nvjpeg.current_platform, "is_cuda", lambda: False)
    with pytest.raises(ValueError, match="needs an NVIDIA GPU"):
        renderer_of("Qwen2VL", "nvjpeg")


def test_a_request_cannot_switch_on_the_gpu():
    on_gpu = {"image_backend": "nvjpeg"}
    assert ImageMediaIO.merge_kwargs({}, on_gpu) == {}
    assert ImageMediaIO.merge_kwargs(on_gpu, on_gpu) == on_gpu


@pytest.mark.gpu
@pytest.mark.parametrize("family", ["Qwen3VL", "InternVL"])
def test_nvjpeg_stays_within_one_level(render, family):
    # InternVL's pixels are normalised.
    scale = 255 * 0.229 if family == "InternVL" else 1
    for kind, options in ORDINARY.items():
        data = image_file(**options)
        with tracing() as trace:
            ImageMediaIO(image_backend="nvjpeg").load_bytes(data)
        assert (trace.backend, trace.fallbacks) == ("nvjpeg", [])
        tokens, _, (actual,), was_used = render(family, data, backend="nvjpeg")
        expected_tokens, _, (expected,), _ = render(family, data, early=False)
        assert was_used and tokens == expected_tokens
        (key,) = (key for key in actual if key.startswith("pixel_values"))
        error = (actual[key].float() - expected[key].float()).abs().mean() * scale
        print(family, kind, float(error))
        assert error <= 1.0, kind
        assert error > 0 or kind == "4:4:4", "Pillow decoded it."
    for options in UNUSUAL.values():
        assert_identical(render, family, image_file(**options), backend="nvjpeg")


@pytest.mark.gpu
def test_nvjpeg_for_any_model_returns_the_picture_and_its_lease(monkeypatch):
    pool = gpu_ipc_memory.MultiModalGPUMemoryPool(2**28)
    monkeypatch.setattr(gpu_ipc_memory, "_GLOBAL_POOL", pool)
    nvjpeg.warm_up()
    data, on_gpu = (
        image_file(turn=6),
        ImageMediaIO(image_backend="nvjpeg"),
    )
    actual, expected = on_gpu.load_bytes(data), ImageMediaIO().load_bytes(data)
    error = np.abs(np.asarray(actual, np.int16) - np.asarray(expected)).mean()
    assert 0 < error <= 1.0
    assert pool.available_bytes == pool.total_bytes
    with pytest.raises(ValueError, match="truncated"):
        on_gpu.load_bytes(data[: len(data) // 2])
