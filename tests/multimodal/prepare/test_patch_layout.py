# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Patches made in the decode threads are the processor's own, byte for byte."""

import math

import numpy as np
import pytest
import torch
from transformers import Qwen3VLVideoProcessor

from vllm.multimodal.prepare.fit import FrameFit
from vllm.multimodal.prepare.patch_layout import (
    DevicePatches,
    PatchLayout,
    PatchPacker,
    take_patches,
)

LAYOUT = PatchLayout(16, 2, 2)
SHAPE = (4, 64, 96, 3)


def noise(shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("count", [1, 4, 5])
@pytest.mark.parametrize("sizes", [(16, 2, 2), (14, 2, 2), (8, 3, 4), (16, 1, 1)])
def test_both_writers_match_the_processor(sizes, count, device):
    layout, side = PatchLayout(*sizes), sizes[0] * sizes[1]
    frames = noise((count, 2 * side, 3 * side, 3))
    expected = Qwen3VLVideoProcessor()(
        [frames],
        **dict(zip(["patch_size", "merge_size", "temporal_patch_size"], sizes)),
        **dict.fromkeys(["do_resize", "do_rescale", "do_normalize"], False),
        do_sample_frames=False,
        input_data_format="channels_last",
        return_tensors="pt",
    )
    assert torch.equal(layout.pack(frames), expected["pixel_values_videos"])
    assert [list(layout.grid(frames.shape))] == expected["video_grid_thw"].tolist()
    unpacked = layout.unpack(expected["pixel_values_videos"], frames.shape)
    np.testing.assert_array_equal(unpacked, frames)

    room = torch.empty(layout.axes(frames.shape), dtype=torch.uint8, device=device)
    for row, frame in enumerate(frames):
        picture = torch.from_numpy(frame).to(device)
        DevicePatches(layout, count, room).write(row, picture)
    assert torch.equal(room.cpu().flatten(), expected["pixel_values_videos"].flatten())


def packed(size=SHAPE[1:3]):
    packer = PatchPacker(LAYOUT, FrameFit(lambda *_: size, "bicubic"))
    return packer.attach(noise(SHAPE), None)


def test_taken_patches_are_let_go_and_can_be_made_again():
    frames = packed()
    first = take_patches(frames, LAYOUT, None, True)
    assert frames.patches is frames.plain.patches is None
    torch.testing.assert_close(take_patches(frames.plain, LAYOUT, None, True), first)
    np.testing.assert_array_equal(frames, noise(SHAPE))


@pytest.mark.parametrize(
    ("make", "layout", "shape"),
    [
        (lambda: packed()[::-1], LAYOUT, SHAPE),
        (lambda: packed().copy(), LAYOUT, SHAPE),
        (lambda: packed(size=(32, 32)), LAYOUT, SHAPE),
        (packed, PatchLayout(16, 1, 2), SHAPE),
        (packed, LAYOUT, (4, 32, 96, 3)),
    ],
)
def test_any_difference_leaves_the_work_to_the_processor(make, layout, shape):
    pixels = math.prod(layout.grid(shape)) * 2 * 16 * 16
    assert take_patches(make(), layout, pixels, True) is None
