# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Dolby Vision is refused by name, unless its pictures have ordinary colours."""

import pytest

from vllm.multimodal.video_decoders.containers.describe import format_of
from vllm.multimodal.video_decoders.containers.opening import open_video

from .clips import encode
from .odd_clips import dolby_vision


@pytest.mark.parametrize("container", ["mp4", "matroska"])
@pytest.mark.parametrize(("codec", "profile"), [("hevc", 5), ("av1", 10)])
def test_dolbys_own_colours_are_refused(container, codec, profile):
    data = dolby_vision(codec, container, profile, 0)
    with pytest.raises(ValueError, match="Dolby Vision profile 5"), open_video(data):
        pass


@pytest.mark.parametrize("container", ["mp4", "matroska"])
@pytest.mark.parametrize(("codec", "profile"), [("hevc", 8), ("av1", 10)])
def test_a_compatible_signal_is_shown(container, codec, profile):
    with open_video(data := dolby_vision(codec, container, profile, 4)) as stream:
        assert format_of(stream, data).upright_size == (160, 192)


def test_a_tag_need_not_be_utf_8():
    data = encode(container="matroska").replace(b"Lavf", b"L\xe4vf")
    with open_video(data) as stream:
        assert stream.index == 0
