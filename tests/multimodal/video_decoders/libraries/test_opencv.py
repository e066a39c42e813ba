# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""OpenCV gives the frames that the index names, or leaves the file to PyAV."""

import numpy as np
import pytest

from vllm.entrypoints.serve.exception_handling.error_response import (
    create_error_response,
)
from vllm.multimodal.media import MediaConnector

from ..clips import data_url, decode_all, encode, load


@pytest.mark.parametrize("container", ["mp4", "matroska", "mpegts"])
@pytest.mark.parametrize("times", [None, (*range(0, 2000, 20), *range(2000, 9000, 70))])
def test_a_loader_that_seeks_gets_the_right_frames(container, times):
    from vllm.multimodal.video import Glm5NextVideoBackend

    data = encode(container=container, frames=200, size=(64, 48), times=times, g=30)
    frames, metadata = Glm5NextVideoBackend.load_bytes(data, max_frames=2)
    assert metadata["video_backend"] == "opencv"
    assert metadata["frames_indices"] == [0, 199]
    np.testing.assert_array_equal(frames, decode_all(data)[[0, 199]])


def test_a_mirrored_clip_is_turned_as_the_index_says():
    data = encode(frames=8, matrix=(-1, 0, 0, 1))
    frames, _ = load(data, [1, 6], backend="opencv")
    np.testing.assert_array_equal(frames, decode_all(data)[[1, 6], :, ::-1])


@pytest.mark.parametrize(
    "options",
    [
        {"video_backend": "glm46v", "temporal_patch_size": 0},
        {"video_backend": "qwen2_vl", "temporal_patch_size": 0},
    ],
    ids=str,
)
def test_an_option_that_breaks_the_sampler_is_a_400(options):
    with pytest.raises(ValueError) as caught:
        MediaConnector({"video": options}).fetch_video(data_url(encode()))
    assert create_error_response(caught.value).error.code == 400
