# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A small thing that moves is a change, and a sensor's noise is not."""

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

from vllm.multimodal.prepare.change import differs
from vllm.multimodal.prepare.unchanged_frames import DEFAULT_THRESHOLD

SHAPE = (211, 157, 3)
SCENE = np.random.default_rng(0).integers(60, 140, SHAPE, np.uint8)


@pytest.fixture(params=["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)])
def changed(request):
    def compare(*pictures, threshold=DEFAULT_THRESHOLD):
        first, second = (torch.tensor(p, device=request.param) for p in pictures)
        found = differs(first, second, threshold)
        assert differs(second, first, threshold) == found
        return found

    return compare


def marked(top, left, side, levels):
    picture = SCENE.astype(int)
    picture[top : top + side, left : left + side] += levels
    return picture.astype(np.uint8)


def test_a_dot_is_seen_in_every_row_and_at_every_edge(changed):
    height, width, _ = SHAPE
    places = [(top, top % (width - 2)) for top in range(height - 2)]
    for top, left in (
        *places,
        (0, width - 3),
        (height - 3, 0),
        (height - 3, width - 3),
    ):
        assert changed(SCENE, marked(top, left, 3, 30)), (top, left)


def test_a_dot_that_moves_by_one_pixel_is_seen(changed):
    for left in range(40, 44):
        assert changed(marked(50, left, 3, 100), marked(50, left + 1, 3, 100))


def test_a_faint_change_is_seen_if_it_is_wide(changed):
    for top in range(76, 100):
        assert changed(SCENE, marked(top, top, 19, 9))
    assert not changed(SCENE, marked(80, 80, 8, 9))


def test_another_colour_of_the_same_brightness_is_seen(changed):
    assert changed(SCENE, marked(50, 50, 4, (40, -20, 0)))
    assert not changed(SCENE, marked(50, 50, 4, (30, -15, 0)))


def test_one_digit_of_small_text_is_seen(changed):
    def slide(digit):
        image = Image.new("RGB", (96, 48), "white")
        ImageDraw.Draw(image).text((9, 9), f"Total: 1{digit}0", "black")
        return np.asarray(image)

    assert all(changed(slide(a), slide(b)) for a in range(10) for b in range(a))


@pytest.mark.parametrize("seed", range(3))
def test_noise_is_no_change_and_hides_no_dot(changed, seed):
    random = np.random.default_rng(seed)

    def noisy(picture):
        return np.rint(random.normal(picture, 12)).clip(0, 255).astype(np.uint8)

    assert not changed(noisy(SCENE), noisy(SCENE))
    assert changed(noisy(SCENE), noisy(marked(99, 70, 4, 30)))


def test_the_threshold_is_in_levels(changed):
    assert changed(SCENE, marked(7, 7, 4, 21), threshold=20)
    assert not changed(SCENE, marked(7, 7, 4, 20), threshold=20)
    assert changed(SCENE, marked(7, 7, 1, 1), threshold=0)
    assert not changed(SCENE, SCENE, threshold=0)
    black, white = (np.full(SHAPE, level, np.uint8) for level in (0, 255))
    assert changed(black, white, threshold=254)


@pytest.mark.parametrize("size", [(1, 1), (15, 40), (40, 15), (16, 16)])
def test_tiny_pictures_are_compared_too(changed, size):
    picture = SCENE[: size[0], : size[1]]
    assert not changed(picture, picture)
    assert changed(picture, picture + 50)
