# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Limits lie above what users bring, or one refusal names all that are in the way."""

import pytest

from vllm.connections import MediaRequestDownloadBudget
from vllm.exceptions import VLLMClientError
from vllm.multimodal.media.base import MediaDecodedBudget
from vllm.multimodal.video_decoders.limits import check_decode_work, check_packet_count

from ..audio_decoders import tracks
from ..video_decoders.clips import data_url
from .site import fetch, site  # noqa: F401

# ruff: noqa: F811

DOWNLOAD = ["MEDIA_DOWNLOAD_SIZE_MB", "MEDIA_REQUEST_DOWNLOAD_SIZE_MB"]
AUDIO = ["AUDIO_CLIP_FILESIZE_MB", "AUDIO_DECODE_DURATION_S", "AUDIO_DECODE_BYTES"]
AUDIO += ["MEDIA_REQUEST_DECODE_BYTES"]


def test_an_hour_of_4k_may_be_decoded_twice():
    frames, file_bytes = 3600 * 60, 20 * 10**9
    check_packet_count(frames)
    check_decode_work(2 * frames, 3840, 2160, file_bytes)
    with pytest.raises(ValueError, match="VLLM_MAX_VIDEO_DECODE_PIXELS="):
        check_decode_work(3 * frames, 3840, 2160, file_bytes)


@pytest.mark.parametrize(
    ("modality", "limit"),
    [("audio", name) for name in AUDIO + DOWNLOAD] + [("video", n) for n in DOWNLOAD],
)
def test_one_refusal_names_every_setting(site, fetch, monkeypatch, modality, limit):
    monkeypatch.setenv(f"VLLM_MAX_{limit}", "1")
    site.data = tracks.encode("wav", seconds=8)
    for url in [site.url] + [data_url(site.data)] * (limit in AUDIO):
        with pytest.raises((ValueError, VLLMClientError)) as caught:
            fetch(
                url,
                modality,
                download_budget=MediaRequestDownloadBudget(),
                decoded_budget=MediaDecodedBudget(),
            )
        for name in DOWNLOAD + AUDIO * (modality == "audio"):
            assert f"VLLM_MAX_{name}" in str(caught.value)
