# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
import numpy as np
import pytest

from vllm.multimodal.media import MediaConnector, option_checks
from vllm.multimodal.media.default_decoder import default_decoder
from vllm.multimodal.video import VIDEO_LOADER_REGISTRY, VideoBackend

from ..video_decoders.clips import assert_close, data_url, encode

LOADERS = option_checks.SAMPLER_OPTIONS.keys() - {"pynvvideocodec"}


def fetch(**options):
    clip = encode(frames=100, size=(64, 48))
    return MediaConnector({"video": options}).fetch_video(data_url(clip))


def decoder(**options):
    """As the clip tells it, which the checks at the start must have foreseen."""
    name = fetch(**options)[1]["video_backend"]
    loader = option_checks.video_loader_name(options, None)
    assert name.startswith(
        option_checks.video_decoder_name(options, loader, default_decoder)
    )
    return name


@pytest.mark.parametrize("loader", sorted(LOADERS))
def test_each_models_frames_are_planned_and_are_those_that_opencv_gave(loader):
    frames, metadata = fetch(video_backend=loader)
    before, its_metadata = fetch(video_backend=loader, backend="opencv")
    assert metadata["video_backend"].startswith("pyav")
    assert its_metadata["video_backend"].startswith("opencv")
    assert list(metadata["frames_indices"]) == list(its_metadata["frames_indices"])
    assert_close(np.asarray(frames), np.asarray(before))


def test_options_keep_their_decoder():
    assert decoder() == decoder(frame_recovery=False) == "pyav"
    assert decoder(backend="opencv") == decoder(frame_recovery=True) == "opencv"


def test_a_plugins_loader_gets_no_new_option(monkeypatch):
    given = []

    class Plugin(VideoBackend):
        @classmethod
        def load_bytes(cls, data, **options):
            given.append(options)
            return super().load_bytes(data, **options)

    monkeypatch.setitem(VIDEO_LOADER_REGISTRY.name2class, "plugin", Plugin)
    assert decoder(video_backend="plugin") == "opencv"
    assert given == [{"num_frames": 32}]
