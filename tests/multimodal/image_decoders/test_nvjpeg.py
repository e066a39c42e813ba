# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""nvJPEG takes ordinary JPEGs, and leaves all else to Pillow."""

import io
import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from torchcodec.decoders import decode_jpeg

from vllm.multimodal import gpu_ipc_memory
from vllm.multimodal.gpu.arena import FrameArena
from vllm.multimodal.image_decoders import nvjpeg
from vllm.multimodal.loading.fallbacks import BackendRefusal
from vllm.multimodal.loading.stages import tracing
from vllm.multimodal.media import ImageMediaIO

from .test_images import ORDINARY, UNUSUAL, assert_identical, image_file


@pytest.mark.parametrize("kind", ["JPEG", "MPO"])
@pytest.mark.parametrize("turn", range(10))
def test_orientation_is_read_as_pillow_does(turn, kind):
    """On the CPU, torchcodec turns pictures too, so that decoder will do."""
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


def test_a_request_cannot_switch_on_the_gpu():
    on_gpu = {"image_backend": "nvjpeg"}
    assert ImageMediaIO.merge_kwargs({}, on_gpu) == {}
    assert ImageMediaIO.merge_kwargs(on_gpu, on_gpu) == on_gpu


@pytest.mark.gpu
@pytest.mark.parametrize("family", ["Qwen3VL", "InternVL"])
def test_nvjpeg_stays_within_one_level(render, family):
    for kind, options in ORDINARY.items():
        data = image_file(**options)
        with tracing() as trace:
            ImageMediaIO(image_backend="nvjpeg").load_bytes(data)
        assert (trace.backend, trace.fallbacks) == ("nvjpeg", [])
        tokens, _, (actual,), was_used = render(family, data, backend="nvjpeg")
        expected_tokens, _, (expected,), _ = render(family, data, early=False)
        assert was_used and tokens == expected_tokens
        (key,) = (key for key in actual if key.startswith("pixel_values"))
        assert actual[key].dtype == expected[key].dtype == torch.uint8
        error = (actual[key].float() - expected[key].float()).abs().mean()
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


def test_only_images_for_the_engine_may_use_the_arena(renderer_of):
    front_end = replace(renderer_of("Qwen3VL").media_front_end, arena=FrameArena(512))
    for for_engine in (False, True):
        offer = front_end.context(None, {}, for_engine).get_image_offer()
        assert bool(offer.allocate) == for_engine
