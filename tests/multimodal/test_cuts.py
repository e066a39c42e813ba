# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""What counts as a change of shot, in made-up scenes and in joins of real ones."""

from functools import cache
from itertools import permutations

import cv2
import numpy as np
import pytest

from vllm.multimodal.shots import cuts as cuts_module
from vllm.multimodal.shots.cuts import find_cuts

from .test_shots import every_frame, sample

BLACK = np.array([16, 128, 128])[:, None, None]
PAIRS = list(permutations(range(4), 2))


@pytest.mark.parametrize("batch", [1, 7, 100])
@pytest.mark.parametrize(
    ("shades", "cuts"),
    [
        ([0], []),
        ([0, 50], [1]),
        ([0] * 9 + [50] * 3 + [100] * 9, [9, 12]),
        ([0] * 9 + [200] + [0] * 9, []),
        ([*range(0, 200, 10)], []),
        ([shade for shade in range(0, 200, 20) for _ in range(2)][:-2], []),
    ],
    ids=["still", "two", "short shot", "flash", "motion", "motion on twos"],
)
def test_what_is_a_cut(shades, cuts, batch):
    frames = np.array(shades, np.uint8).reshape(-1, 1, 1, 1).repeat(3, 1)
    batches = (frames[n : n + batch] for n in range(0, len(frames), batch))
    assert find_cuts(batches, 25) == cuts


@cache
def real_shot(number):
    """160 frames of one shot, played forwards and backwards."""
    name, first, stop = [
        ("bikes.mp4", 76, 137),
        ("bikes.mp4", 187, 242),
        ("bigbuckbunny.mp4", 0, 132),
        ("carphone_pristine.mp4", 0, 120),
    ][number]
    frames = every_frame(sample(name))[first:stop].astype(float)
    return np.resize(np.concatenate([frames, frames[-2:0:-1]]), (160, 3, 18, 32))


def blended(first, second, frames):
    """The second takes over around frame 80, within `frames` frames."""
    share = np.clip((np.arange(160) - 79.5) / frames + 0.5, 0, 1)[:, None, None, None]
    return first * (1 - share) + second * share


def joined(pair, frames=1):
    return blended(*map(real_shot, pair), frames)


def cuts_of(frames, fps=25):
    small = np.clip(frames + 0.5, 0, 255).astype(np.uint8)
    return find_cuts(np.array_split(small, 7), fps)


def pan(seed, count):
    """A landscape that moves by one of the 32 columns in each frame."""
    width = 32 + count
    hills = np.random.default_rng(seed).normal(120, 40, (6, width // 4))
    wide = cv2.resize(hills, (width, 18), interpolation=cv2.INTER_CUBIC)
    frames = np.zeros((count, 3, 18, 32)) + BLACK
    frames[:, 0] = [wide[:, n : n + 32] for n in range(count)]
    return frames


@pytest.mark.parametrize(("drawn", "stored"), [(12, 24), (12, 60), (6, 30), (8, 120)])
def test_a_pan_whose_pictures_are_stored_several_times_is_one_shot(drawn, stored):
    frames = np.concatenate([pan(1, 2 * drawn), pan(2, 2 * drawn)])
    frames = frames.repeat(stored // drawn, 0)
    noise = np.random.default_rng(0).normal(0, 0.4, frames.shape)
    assert cuts_of(frames + noise, stored) == [2 * stored]


def test_slides_that_change_twice_a_second_are_shots():
    slides = np.concatenate([pan(seed, 1) for seed in range(6)])
    assert cuts_of(slides.repeat(15, 0), 30) == [15, 30, 45, 60, 75]


@pytest.mark.parametrize(
    "light", [[110], [110, 110], [255] * 3, [120, 60, 30, 15], [-255] * 2], ids=str
)
@pytest.mark.parametrize("pair", [(1, 2), (2, 3), (3, 0)], ids=str)
def test_a_flash_is_no_cut(pair, light):
    frames = joined(pair)
    frames[30 : 30 + len(light), 0] += np.array(light)[:, None, None]
    assert cuts_of(frames) == [80]


@pytest.mark.parametrize("pair", PAIRS, ids=str)
def test_a_cut_is_found_in_the_dark_and_between_bars(pair):
    frames = joined(pair)
    assert cuts_of(BLACK + (frames - BLACK) * 0.15) == [80]
    grey_strip = np.zeros_like(frames) + BLACK
    grey_strip[:, 0, 7:11] = frames[:, 0, 1:17].reshape(-1, 4, 4, 32).mean(2)
    assert cuts_of(grey_strip) == [80]


def test_a_step_of_exposure_in_the_dark_is_no_cut():
    gain = np.repeat([0.15, 0.2], 80)[:, None, None, None]
    assert cuts_of(BLACK + (real_shot(3) - BLACK) * gain) == []


@pytest.mark.parametrize("frames", [6, 12, 25, 50])
@pytest.mark.parametrize("pair", PAIRS, ids=str)
def test_a_dissolve_is_one_cut_near_its_middle(pair, frames):
    cuts = cuts_of(joined(pair, frames))
    # Both of these shots move fast, which hides a slow dissolve.
    is_hidden = (pair, frames) == ((1, 0), 50)
    assert cuts == [pytest.approx(80, abs=frames / 3)] * (not is_hidden)


def test_a_flash_in_a_slow_pan_is_no_dissolve():
    frames = np.zeros((75, 3, 18, 32)) + BLACK
    waves = np.arange(32) + np.arange(75)[:, None, None] / 10
    frames[:, 0] = 150 + 60 * np.sin(waves * np.pi / 7)
    frames[35:37, 0] += 140
    assert cuts_of(frames) == []


@pytest.mark.parametrize("luma", [16, 235])
@pytest.mark.parametrize("pair", [(1, 2), (2, 3), (3, 0)], ids=str)
def test_a_fade_through_a_blank_screen_is_one_cut(pair, luma):
    blank = np.array([luma, 128, 128])[:, None, None]
    shown = np.clip((abs(np.arange(160) - 80) - 3) / 15, 0, 1)[:, None, None, None]
    frames = blank + (joined(pair) - blank) * shown
    assert cuts_of(frames) == [pytest.approx(80, abs=3)]
    # A clip may begin or end with a fade.
    assert cuts_of(frames[80:]) == cuts_of(frames[:80]) == []


def test_a_long_video_is_judged_alike_in_stretches(monkeypatch):
    frames = np.concatenate([joined(pair, 25) for pair in [(0, 1), (2, 3)] * 5])
    whole = cuts_of(frames)
    monkeypatch.setattr(cuts_module, "_STRETCH_FRAMES", 50)
    assert len(whole) == 19 and cuts_of(frames) == whole
