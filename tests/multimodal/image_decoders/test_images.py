# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Images prepared in the decode threads give the model what the processor would."""

import io

import numpy as np
import pytest
import torch
from PIL import Image

from vllm.multimodal.prepare import prepared_image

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


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32])
def test_internvl_s_tiles_are_normalised_only_if_the_model_does_not(
    render, renderer_of, monkeypatch, dtype
):
    config = renderer_of("InternVL", "pil").model_config.multimodal_config
    monkeypatch.setattr(config, "mm_device_do_normalize", dtype == torch.uint8)
    assert assert_identical(render, "InternVL", image_file())
    assert render("InternVL", image_file())[2][0]["pixel_values_flat"].dtype == dtype
