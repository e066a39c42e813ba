# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
import pytest

from vllm.multimodal.media import MediaConnector
from vllm.multimodal.media.duration import DurationMediaIO

from ..audio_decoders import tracks
from ..video_decoders.clips import data_url, encode, remux
from ..video_decoders.planning.test_outline import long_clip
from .recordings import recording
from .site import site  # noqa: F401


@pytest.mark.parametrize("container", ["mp4", "matroska"])
def test_little_of_a_long_video_is_read(site, container):  # noqa: F811
    site.data = long_clip(container)[0]
    assert MediaConnector().load_from_url(site.url, DurationMediaIO()) == 40
    assert site.sent < len(site.data) / 5


@pytest.mark.parametrize(
    ("make", "seconds"),
    [
        (lambda: remux(encode(g=10), "mp4", hide_frames=15), 1),
        (lambda: encode(container="mpegts"), 1.6),
        (lambda: encode(container="h264"), 1.6),
        (lambda: tracks.encode("wav"), 2),
    ],
)
def test_other_files(make, seconds, tmp_path):
    (path := tmp_path / "a").write_bytes(make())
    connector = MediaConnector(allowed_local_media_path=str(tmp_path))
    for url in (path.as_uri(), data_url(make())):
        found = connector.load_from_url(url, DurationMediaIO())
        assert found == pytest.approx(seconds)


def test_what_is_no_recording_is_named():
    with pytest.raises(ValueError, match="web page"):
        DurationMediaIO().load_bytes(b"<html></html>")


@pytest.mark.parametrize("suffix", ["mkv", "mp4", "mka"])
def test_a_joined_file_lasts_as_long_as_all_its_parts(suffix):
    data = recording(suffix) * 3
    assert DurationMediaIO().load_bytes(data) == pytest.approx(6, abs=0.15)
