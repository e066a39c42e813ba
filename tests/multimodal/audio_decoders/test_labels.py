# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Sound with no header of its own, or with other bytes before it."""

import pybase64
import pytest

from vllm.multimodal.audio_decoders.mpeg_frames import find_frames
from vllm.multimodal.media import MediaConnector

from .tracks import AMPLITUDE, amplitude, encode


@pytest.mark.parametrize("rate", [8000, 11025, 16000, 24000, 32000, 48000])
def test_frames_are_found_at_every_rate(rate):
    data = encode("mp3", "-id3v2_version 0 -q:a 4", rate, seconds=0.3)
    assert find_frames(b"other" + data, 0) == 5


@pytest.mark.parametrize(
    ("muxer", "media_type"), [("mulaw", "audio/basic"), ("alaw", "audio/PCMA")]
)
def test_a_media_type_stands_in_for_the_header(muxer, media_type):
    data = pybase64.b64encode_as_string(encode(muxer, rate=8000, channels=1))
    audio, rate = MediaConnector().fetch_audio(f"data:{media_type};base64,{data}")
    assert (len(audio), rate) == (16000, 8000)
    assert amplitude(audio, rate, 0) == pytest.approx(AMPLITUDE, rel=0.1)
