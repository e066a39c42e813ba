# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A decoder's result has typed fields, and still reads like the base's tuple."""

from vllm.multimodal.loading.fallbacks import BackendRefusal, Fallback, FallbackReason
from vllm.multimodal.video_decoders import VideoSourceMetadata
from vllm.multimodal.video_decoders.result import DecodedVideo

FIELDS = ("frames", VideoSourceMetadata(9, 3.0, 3.0), [0, 8], [0])


def test_it_unpacks_like_the_tuple():
    video = DecodedVideo(*FIELDS)
    assert (*video,) == (video.frames, video.source, video.sampled, video.valid)
    assert (video[0], *video[1:], len(video)) == (*FIELDS, 4)


def test_a_fallback_is_a_value_and_has_a_text():
    video = DecodedVideo(*FIELDS, backend="pyav", times={0: 0.5})
    assert (video.fell_back, video.describe("_x")) == (None, "pyav_x")
    video.fell_back = Fallback("opencv", "codec av1")
    other = video.with_frames("others")
    assert other.fell_back == Fallback("opencv", "codec av1", FallbackReason.FORMAT)
    assert other.describe("") == "pyav (fallback from opencv: codec av1)"
    assert (video.frames, other.frames, other.times) == ("frames", "others", {0: 0.5})


def test_a_refusal_has_a_reason():
    assert BackendRefusal("codec vp8").reason is FallbackReason.FORMAT
    assert BackendRefusal("a size of any wording").reason is FallbackReason.FORMAT
    refusal = BackendRefusal("8K", reason=FallbackReason.SIZE)
    assert (str(refusal), refusal.reason) == ("8K", FallbackReason.SIZE)
