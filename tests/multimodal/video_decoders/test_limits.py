# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A video that would cost too much is refused before it is decoded."""

import pybase64 as base64
import pytest

from vllm.multimodal.media import ImageMediaIO, VideoMediaIO
from vllm.multimodal.video_decoders.limits import check_decode_work

from .clips import encode, load


def test_size_limit_holds_for_every_source(tmp_path, monkeypatch):
    monkeypatch.setenv("VLLM_MAX_VIDEO_FILESIZE_MB", "1")
    video_io, path = VideoMediaIO(ImageMediaIO()), tmp_path / "huge.mp4"
    with path.open("wb") as file:
        file.truncate(1 << 40)  # Sparse: reading it first would exhaust memory.
    large = bytes(2 << 20)
    for attempt in (
        lambda: video_io.load_file(path),
        lambda: video_io.load_bytes(large),
        lambda: video_io.load_base64("video/mp4", base64.b64encode(large).decode()),
    ):
        with pytest.raises(ValueError, match="VLLM_MAX_VIDEO_FILESIZE_MB=1"):
            attempt()


def test_the_frames_before_a_sampled_one_count(monkeypatch):
    monkeypatch.setenv("VLLM_MAX_VIDEO_DECODE_PIXELS", str(10 * 192 * 160))
    assert len(load(encode(bf=0), [9])[0]) == 1
    with pytest.raises(ValueError, match="decoding 11 frames of 192x160"):
        load(encode(bf=0), [10])


def test_much_work_needs_a_file_to_match(monkeypatch):
    ten_minutes = (18_000, 1920, 1080)
    check_decode_work(*ten_minutes, file_bytes=2_000_000)
    with pytest.raises(ValueError, match="decompression bomb"):
        check_decode_work(*ten_minutes, file_bytes=1_000_000)
    monkeypatch.setenv("VLLM_MAX_VIDEO_DECODE_PIXELS_PER_BYTE", "0")
    check_decode_work(*ten_minutes, file_bytes=1_000_000)
