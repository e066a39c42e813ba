# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
import asyncio

import numpy as np
import pytest
import torch

from vllm.multimodal.loading.frame_times import with_frame_times
from vllm.multimodal.loading.video_info import (
    VideoInfo,
    collecting_video_info,
    describe_video,
    with_video_info,
)
from vllm.multimodal.media import MediaWithBytes

METADATA = {"fps": 4, "frames_indices": [0, 2], "duration": 9, "video_backend": "x"}


def test_true_times_come_before_the_frame_rate():
    assert describe_video(METADATA) == VideoInfo(
        decoder="x", duration=9, timestamps=[0, 0.5]
    )
    timed = with_frame_times(METADATA, {0: 0, 2: 7.25})
    assert describe_video(timed).timestamps == [0, 7.25]
    assert describe_video({"frames_indices": [1], "fps": 0}) == VideoInfo()


def test_each_request_gets_its_own_videos_in_its_own_order():
    async def fetch(seconds):
        await asyncio.sleep(seconds)
        return MediaWithBytes((None, {"duration": seconds}), b"")

    async def request(*durations):
        with collecting_video_info() as videos:
            await asyncio.gather(*(with_video_info(fetch(d)) for d in durations))
        return [video.duration for video in videos]

    async def both():
        return await asyncio.gather(request(0.03, 0.01), request(0.02))

    assert asyncio.run(both()) == [[0.03, 0.01], [0.02]]


@pytest.mark.parametrize("kind", [torch.tensor, np.array, tuple])
def test_a_plugins_numbers_may_be_tensors_or_arrays(kind):
    numbers = {"fps": kind([4])[0], "duration": kind([9])[0]}
    metadata = METADATA | numbers | {"frames_indices": kind([0, 2])}
    assert describe_video(metadata) == describe_video(METADATA)
    timed = with_frame_times(metadata, {0: 0, 2: 7.25})
    assert describe_video(timed).timestamps == [0, 7.25]


@pytest.mark.parametrize("value", [None, "x", [[1, 2]], float("nan"), torch.ones(2, 2)])
@pytest.mark.parametrize("key", ["fps", "frames_indices", "duration"])
def test_what_is_no_number_is_left_out(key, value):
    field = "duration" if key == "duration" else "timestamps"
    expected = describe_video(METADATA).model_copy(update={field: None})
    assert describe_video(METADATA | {key: value}) == expected


def test_nothing_is_described_for_a_request_that_did_not_ask():
    async def fetch():
        return None, METADATA

    with collecting_video_info(is_wanted=False) as videos:
        assert asyncio.run(with_video_info(fetch())) == (None, METADATA)
    assert videos == []
