# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A clip that stays on the GPU comes to the host only for a reader, and rightly."""

from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest
import torch

from vllm.multimodal import video as video_module
from vllm.multimodal.gpu.arena import FrameArena
from vllm.multimodal.hasher import MultiModalHasher
from vllm.multimodal.loading.context import MediaContext, current_context
from vllm.multimodal.loading.repeats import DecodedMediaCache, reusing_decoded_media
from vllm.multimodal.media import ImageMediaIO, MediaWithBytes, VideoMediaIO
from vllm.multimodal.prepare.arena_patches import lend_to
from vllm.multimodal.prepare.fit import FrameFit, offering_frame_fit
from vllm.multimodal.prepare.packed_frames import PackedFrames
from vllm.multimodal.prepare.patch_layout import PatchLayout, PatchPacker, take_patches
from vllm.multimodal.video import VIDEO_LOADER_REGISTRY, VideoBackend
from vllm.multimodal.video_decoders import decode_video
from vllm.multimodal.video_decoders.frame_sink import FrameSink

from .clips import encode

SHAPE, LAYOUT = (5, 64, 96, 3), PatchLayout(16, 2, 2)
FIT = FrameFit(lambda *_: SHAPE[1:3], "bicubic")
PACKING = replace(FIT, packer=PatchPacker(LAYOUT, FIT))


def decode_through_a_sink(monkeypatch, device):
    """The CPU's pictures, written as a GPU decoder writes. Returns the decodes."""
    decodes = []

    def decode(*args, **kwargs):
        video = decode_video(*args, **kwargs)
        decodes.append(video.frames)
        with FrameSink(video.frames.shape, device, current_context()) as sink:
            for row, frame in enumerate(torch.from_numpy(video.frames)):
                sink.write(row, frame.to(device))
            if device.type == "cuda":
                torch.accelerator.synchronize()
            return video.with_frames(sink.finish())

    monkeypatch.setattr(video_module, "decode_video", decode)
    return decodes


@pytest.fixture(params=["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)])
def decodes(request, monkeypatch):
    return decode_through_a_sink(monkeypatch, torch.device(request.param))


@pytest.fixture
def arena():
    arena = FrameArena(1 << 22)
    arena.has_reader = True
    return arena


def load(fit, cache=None, num_frames=5, **options):
    with offering_frame_fit(lambda: fit), reusing_decoded_media(cache, None):
        loader = VideoMediaIO(ImageMediaIO(), num_frames, backend="pyav", **options)
        return loader.load_bytes(encode())[0]


def patches_of(frames):
    return take_patches(frames, LAYOUT, None, True)["pixel_values_videos"]


@pytest.mark.parametrize("cache_bytes", [None, 0, 5 * 64 * 96 * 3 - 1])
def test_no_frames_are_on_the_host_unless_a_cache_keeps_them(
    decodes, arena, cache_bytes
):
    cache = None if cache_bytes is None else DecodedMediaCache(cache_bytes, "sha256")
    frames = load(lend_to(PACKING, arena), cache)
    patches = patches_of(frames)
    assert (frames.shape, len(frames), frames.nbytes) == (SHAPE, 5, decodes[0].nbytes)
    assert frames.host is None
    assert arena.offset_of(patches) == 0
    assert torch.equal(patches.cpu(), LAYOUT.pack(decodes[0]))
    del patches
    assert arena.leased_bytes == 0


def test_a_cache_that_keeps_the_clip_has_it_written_to_the_host(
    decodes, arena, monkeypatch
):
    monkeypatch.delattr(PatchLayout, "unpack")
    cache = DecodedMediaCache(5 * 64 * 96 * 3, "sha256")
    first, repeat = (load(lend_to(PACKING, arena), cache) for _ in range(2))
    (expected,) = decodes
    np.testing.assert_array_equal(repeat.host, expected)
    both = [patches_of(first), patches_of(repeat)]
    assert None not in map(arena.offset_of, both)
    assert torch.equal(*both)


@pytest.mark.parametrize("are_taken", [False, True])
def test_a_reader_gets_the_real_frames(decodes, arena, are_taken):
    frames = load(lend_to(PACKING, arena))
    if are_taken:
        patches_of(frames).zero_()
    np.testing.assert_array_equal(frames, decodes[0])
    np.testing.assert_array_equal(frames[-1], decodes[0][-1])
    assert len(decodes) == 1 + are_taken


def test_a_processor_that_wants_another_layout_gets_the_frames(decodes, arena):
    frames = load(lend_to(PACKING, arena))
    assert take_patches(frames, PatchLayout(16, 1, 2), None, True) is None
    assert arena.leased_bytes == 0
    np.testing.assert_array_equal(frames, *decodes)


def test_a_loader_that_adds_a_frame_gets_patches_of_all_its_frames(decodes, arena):
    frames = load(lend_to(PACKING, arena), video_backend="clef_omni", fps=3)
    (odd,) = decodes
    assert torch.equal(frames.patches, LAYOUT.pack(np.concatenate([odd, odd[-1:]])))
    assert (len(frames), arena.leased_bytes) == (len(odd) + 1, 0)


def test_a_plugins_choice_of_frames_is_never_decoded_again(decodes, arena):
    @VIDEO_LOADER_REGISTRY.register("test_sink_random")
    class Random(VideoBackend):
        @classmethod
        def compute_frames_index_to_sample(cls, source, target, **kwargs):
            return sorted(np.random.choice(source.total_frames_num, 5, replace=False))

    frames = load(lend_to(PACKING, arena), video_backend="test_sink_random")
    patches_of(frames)
    np.testing.assert_array_equal(frames, *decodes)


def test_without_room_or_a_packer_the_frames_come_to_the_host(decodes, arena):
    arena.has_reader = False
    packed, plain = load(lend_to(PACKING, arena)), load(FIT)
    assert isinstance(plain, np.ndarray)
    np.testing.assert_array_equal(packed.host, decodes[0])
    assert torch.equal(patches_of(packed), LAYOUT.pack(plain))


@pytest.mark.parametrize("file_bytes", [1, 1 << 20])
def test_the_cache_key_is_that_of_the_array(decodes, arena, file_bytes):
    def key(frames):
        video = MediaWithBytes(frames, bytes(file_bytes))
        return MultiModalHasher.hash_kwargs("sha256", video=video)

    frames = load(lend_to(PACKING, arena))
    assert isinstance(frames, PackedFrames)
    assert key(frames) == key(decodes[0])


@pytest.mark.parametrize("rows", [[0], [1, 0]])
def test_a_row_that_was_never_written_is_an_error(rows):
    is_whole = len(rows) == 2
    with FrameSink((2, 1, 1, 3), torch.device("cpu"), MediaContext()) as sink:
        for row in rows:
            sink.write(row, torch.full((1, 1, 3), row, dtype=torch.uint8))
        with nullcontext() if is_whole else pytest.raises(RuntimeError, match="1"):
            assert sink.finish().ravel().tolist() == [0, 0, 0, 1, 1, 1]
