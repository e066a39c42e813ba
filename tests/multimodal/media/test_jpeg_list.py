# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A `video/jpeg` list that is longer than `num_frames` is sampled evenly."""

import pytest
from PIL import Image

from vllm.multimodal.media import ImageMediaIO, VideoMediaIO

FRAMES = [
    ImageMediaIO().encode_base64(Image.new("L", (8, 8), 20 * n), image_format="JPEG")
    for n in range(10)
]


def load(frames=FRAMES, **options):
    """The numbers of the frames that were loaded, and the metadata."""
    video_io = VideoMediaIO(ImageMediaIO(), **options)
    pictures, metadata = video_io.load_base64("video/jpeg", ",".join(frames))
    return [round(picture.mean() / 20) for picture in pictures], metadata


@pytest.mark.parametrize(
    ("num_frames", "wanted"), [(1, [0]), (4, [0, 3, 6, 9]), (32, list(range(10)))]
)
def test_the_whole_list_is_described(num_frames, wanted):
    shown, metadata = load(num_frames=num_frames, fps=2)
    assert shown == metadata["frames_indices"] == wanted
    assert (metadata["total_num_frames"], metadata["duration"]) == (10, 5)


def test_only_the_chosen_frames_are_decoded():
    assert load([FRAMES[0], *["AAAA"] * 8, FRAMES[9]], num_frames=2)[0] == [0, 9]


def test_the_senders_indices_follow_their_frames():
    indices = list(range(5, 100, 10))
    _, metadata = load(num_frames=4, frames_indices=indices, total_num_frames=100)
    assert metadata["frames_indices"] == [5, 35, 65, 95]
    assert metadata["total_num_frames"] == 100


@pytest.mark.parametrize(("num_frames", "again"), [(4, False), (10, True)])
def test_the_processor_samples_only_a_whole_list(num_frames, again):
    _, metadata = load(num_frames=num_frames, do_sample_frames=True)
    assert metadata["do_sample_frames"] is again


def test_a_comma_at_the_end_is_no_frame():
    assert load([*FRAMES, ""], num_frames=2)[0] == [0, 9]


def test_a_flood_of_commas_is_refused():
    with pytest.raises(ValueError, match="too short"):
        load([FRAMES[0], *[""] * 1000, FRAMES[9]], num_frames=2)
