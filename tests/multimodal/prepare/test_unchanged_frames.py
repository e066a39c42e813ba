# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The frames that stay are the right ones, wherever the clip lies."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from vllm.multimodal import gpu_ipc_memory
from vllm.multimodal.gpu.arena import FrameArena
from vllm.multimodal.loading.repeats import DecodedMediaCache, reusing_decoded_media
from vllm.multimodal.loading.video_info import describe_video
from vllm.multimodal.media import ImageMediaIO, VideoMediaIO
from vllm.multimodal.prepare.arena_patches import lend_to
from vllm.multimodal.prepare.fit import FrameFit, offering_frame_fit
from vllm.multimodal.prepare.patch_layout import PatchLayout, PatchPacker, take_patches
from vllm.multimodal.prepare.unchanged_frames import FrameDropper

from ..video_decoders.test_frame_sink import decode_through_a_sink
from .still_clips import PLACES, pictures, still_clip

LAYOUT = PatchLayout(16, 2, 2)
SINGLES = FrameFit(lambda *_: (128, 192), "bicubic", frames_per_timestamp=1)
PAIRS = replace(SINGLES, packer=PatchPacker(LAYOUT, SINGLES), frames_per_timestamp=2)
# The second pair has a move in it, and the third begins with one.
PAIRS_KEPT = [0, 1, 4, 5, 10, 11]
DEVICES = ["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)]


def video_io(fit, **options):
    with offering_frame_fit(lambda: fit):
        return VideoMediaIO(ImageMediaIO(), **{"num_frames": len(PLACES), **options})


def load(fit, data=None, cache=None, backend="pyav", **options):
    with reusing_decoded_media(cache, None):
        loader = video_io(fit, backend=backend, **options)
        return loader.load_bytes(data or still_clip()).media


@pytest.fixture
def arena():
    arena = FrameArena(1 << 22)
    arena.has_reader = True
    return arena


@pytest.fixture
def pool(monkeypatch):
    pool = gpu_ipc_memory.MultiModalGPUMemoryPool(1 << 30)
    monkeypatch.setattr(gpu_ipc_memory, "_GLOBAL_POOL", pool)
    return pool


@pytest.mark.parametrize("backend", ["opencv", "pyav"])
@pytest.mark.parametrize(("fit", "kept"), [(SINGLES, [0, 5, 10]), (PAIRS, PAIRS_KEPT)])
def test_the_moves_are_kept_with_their_times(fit, kept, backend):
    every, _ = load(fit, backend=backend)
    frames, metadata = load(fit, backend=backend, drop_unchanged=True)
    assert len(every) == len(PLACES)
    np.testing.assert_array_equal(frames, every[kept])
    assert describe_video(metadata).timestamps == kept
    if fit.packer:
        assert torch.equal(frames.patches, LAYOUT.pack(every[kept]))
        assert frames.patches.untyped_storage().nbytes() == frames.nbytes


@pytest.mark.parametrize(
    ("levels", "group", "kept"),
    [
        ([0, 0, 0, 0], 1, [0]),
        ([0, 0, 0, 0], 2, [0, 1]),
        ([0], 2, [0]),
        # A slow drift adds up, as frames are held against the last that was kept.
        ([0, 5, 10, 15, 20, 25], 1, [0, 2, 4]),
        # There and back again, within one group.
        ([0, 0, 99, 0, 0, 0], 2, [0, 1, 2, 3]),
        ([0, 99, 0, 0], 2, [0, 1, 2, 3]),
        ([0, 0, 0, 0, 99], 2, [0, 1, 4]),
    ],
)
def test_which_frames_stay(levels, group, kept):
    frames = [torch.full((16, 16, 3), level, dtype=torch.uint8) for level in levels]
    assert FrameDropper(16, group).changed_rows(frames.__getitem__, len(frames)) == kept


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("places", "kept"), [(PLACES, PAIRS_KEPT), ((0,) * 12 + (1,), [0, 1, 12])]
)
def test_a_clip_in_the_arena_stays_there(
    monkeypatch, arena, pool, device, places, kept
):
    decodes = decode_through_a_sink(monkeypatch, torch.device(device))
    frames, _ = load(lend_to(PAIRS, arena), still_clip(places), drop_unchanged=True)
    expected = decodes[0][kept]
    patches = take_patches(frames, LAYOUT, None, True)["pixel_values_videos"]
    assert frames.host is None
    assert arena.offset_of(patches) == 0 and patches.is_contiguous()
    assert torch.equal(patches.cpu(), LAYOUT.pack(expected))
    del patches
    assert (arena.leased_bytes, pool.available_bytes) == (0, pool.total_bytes)
    # A late reader has the clip decoded again.
    np.testing.assert_array_equal(frames, expected)


@pytest.mark.parametrize("device", DEVICES)
def test_frames_in_a_tensor_stay_on_its_device(pool, device):
    every, metadata = load(SINGLES)
    video = torch.tensor(every, device=device), metadata
    frames, _ = FrameDropper(16, 1).drop(video)
    assert frames.device == torch.device(device)
    np.testing.assert_array_equal(frames.cpu(), every[[0, 5, 10]])


@pytest.mark.gpu
@pytest.mark.parametrize("is_resident", [False, True])
def test_nvdec_keeps_the_frames_that_the_cpu_keeps(arena, is_resident):
    options = {"backend": "nvdec", "fallback": False}
    every, _ = load(PAIRS, **options)
    fit = lend_to(PAIRS, arena) if is_resident else PAIRS
    frames, metadata = load(fit, drop_unchanged=True, **options)
    assert describe_video(metadata).timestamps == PAIRS_KEPT
    assert frames.patches.is_cuda == is_resident
    assert torch.equal(frames.patches.cpu(), LAYOUT.pack(every[PAIRS_KEPT]))


@pytest.mark.parametrize("device", DEVICES)
def test_a_repeat_is_shared_only_under_the_same_options(monkeypatch, arena, device):
    decodes = decode_through_a_sink(monkeypatch, torch.device(device))
    cache, fit = DecodedMediaCache(1 << 24, "sha256"), lend_to(PAIRS, arena)
    cases = [
        ({"drop_unchanged": True}, PAIRS_KEPT),
        ({}, list(range(len(PLACES)))),
        ({"drop_unchanged": True, "change_threshold": 250}, [0, 1]),
    ]
    for options, kept in cases * 2:
        frames, metadata = load(fit, cache=cache, **options)
        assert describe_video(metadata).timestamps == kept
        output = take_patches(frames, LAYOUT, None, True)
        expected = LAYOUT.pack(decodes[0][kept])
        assert torch.equal(output.pop("pixel_values_videos").cpu(), expected)
    assert len(decodes) == len(cases)


def test_a_processor_that_samples_by_itself_gets_every_frame():
    frames, metadata = load(SINGLES, num_frames=-1, drop_unchanged=True)
    assert len(frames) == metadata["total_num_frames"] and metadata["do_sample_frames"]


def test_a_jpeg_list_s_frames_get_the_size_of_the_whole_clip():
    def size(count, height, width):
        return (128, 192) if count == len(PLACES) else (height, width)

    loader = video_io(replace(SINGLES, size=size), drop_unchanged=True)
    jpegs = loader.encode_base64(np.stack(list(pictures())))
    frames, metadata = loader.load_base64("video/jpeg", jpegs).media
    assert metadata["frames_indices"] == [0, 5, 10]
    assert frames.shape == (3, 128, 192, 3)


@pytest.mark.parametrize(
    ("fit", "options", "message"),
    [
        (None, {}, "only where video is resized early"),
        (replace(SINGLES, frames_per_timestamp=None), {}, "not told each frame's time"),
        (SINGLES, {"drop_unchanged": "false"}, "true or false, not 'false'"),
        *(
            (SINGLES, {"change_threshold": bad}, f"below 255, not {bad!r}")
            for bad in (-1, 255, True, "8", None, float("nan"))
        ),
    ],
)
def test_what_cannot_be_done_is_refused(fit, options, message):
    with pytest.raises(ValueError, match=message):
        video_io(fit, **{"drop_unchanged": True, **options})


def test_any_model_may_say_no():
    frames, _ = load(None, drop_unchanged=False)
    assert len(frames) == len(PLACES)
