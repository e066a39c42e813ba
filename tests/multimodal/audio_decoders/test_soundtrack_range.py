# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A video's soundtrack in a time range keeps to the pictures' clock."""

from types import SimpleNamespace

import numpy as np
import pytest

from vllm.multimodal.media import MediaConnector
from vllm.multimodal.media.soundtrack import load_soundtrack

from .test_excerpt import PICTURES, RATE, SWEEP, assert_same, make, url
from .tracks import load

__all__ = ["make"]


def soundtrack(data, fragment):
    connector = MediaConnector()
    video = connector.fetch_video(url(data, fragment))
    return load_soundtrack(connector, url(data, fragment), video)[0]


@pytest.mark.parametrize("late", ["sound", "pictures"])
def test_a_soundtrack_keeps_to_the_pictures_clock(make, late):
    first, second = (PICTURES, SWEEP) if late == "sound" else (SWEEP, PICTURES)
    data = make("mkv", f"{first} -itsoffset 2 {second} -c:a pcm_s16le")
    sweep, _ = load(make("wav"), "pyav")
    whole = np.pad(sweep, (2 * RATE, 0)) if late == "sound" else sweep[2 * RATE :]
    for start in (1, 2):
        expected = whole[start * RATE : (start + 2) * RATE]
        assert_same(soundtrack(data, f"{start},{start + 2}"), expected, slack=48)


@pytest.mark.parametrize(
    ("suffix", "codec", "first_picture"),
    [("ts", "h264", 2), ("mp4", "h264", 2), ("mkv", "h264", 2), ("mkv", "mpeg4", 1)],
)
def test_a_capture_between_keyframes(make, tmp_path, suffix, codec, first_picture):
    """It begins at 1 s of a 9 s recording, whose next keyframe is at 2 s."""
    source = tmp_path / "source.mkv"
    source.write_bytes(make("mkv", f"{PICTURES} {SWEEP} -c:v {codec} -g 20 -bf 0"))
    data = make(suffix, f"-i {source} -ss 1 -c:v copy -copyinkf -c:a aac")
    _, metadata = MediaConnector().fetch_video(url(data, "0"))
    assert metadata["duration"] == pytest.approx(9 - first_picture, abs=0.15)
    hertz = np.abs(np.fft.rfft(soundtrack(data, "2,2.5"), RATE)).argmax()
    assert 2 <= (hertz - 200) / 80 - first_picture <= 2.5


def test_pictures_after_the_sounds_end_are_silent(make):
    audio = soundtrack(make("mp4", f"{PICTURES} {SWEEP}"), "7.5,8.5")
    np.testing.assert_array_equal(audio, np.zeros(RATE))


def test_a_model_that_takes_the_sound_out_itself(make):
    from vllm.model_executor.models import nano_nemotron_vl as model
    from vllm.multimodal.parse import MultiModalDataParser

    data = make("mp4", f"{PICTURES} {SWEEP}")
    connector = MediaConnector({"video": {"video_backend": "nemotron_vl"}})
    parser = MultiModalDataParser(target_sr=16000, video_needs_metadata=True)
    items = parser.parse_mm_data({"video": [connector.fetch_video(url(data, "3,4"))]})
    extract = model.NanoNemotronVLMultiModalProcessor._extract_audio_from_videos
    _, ((audio, rate),), _ = extract(SimpleNamespace(data_parser=parser), items)
    assert len(audio) == pytest.approx(rate, abs=2)
