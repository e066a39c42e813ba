# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Which of a file's streams is shown or heard, and the caches' keys for each."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

from vllm.entrypoints.serve import create_error_response
from vllm.multimodal.loading.context import MediaContext, using
from vllm.multimodal.loading.index_cache import IndexCache
from vllm.multimodal.loading.repeats import DecodedMediaCache
from vllm.multimodal.loading.time_ranges import within
from vllm.multimodal.loading.video_info import describe_video
from vllm.multimodal.media import MediaConnector
from vllm.multimodal.media.soundtrack import load_soundtrack
from vllm.multimodal.video import VIDEO_LOADER_REGISTRY, VideoBackend, VideoLoader
from vllm.renderers import ChatParams

from ..audio_decoders.backends import FFMPEG_BACKENDS
from ..tiny_models import make_renderer
from ..video_decoders.backends import EVERY_BACKEND
from ..video_decoders.clips import data_url, decode_all
from .recorded import Recorded
from .recordings import combined, ffmpeg, heard, recording, seen
from .test_clock import TWO_CHANNELS

TITLES = "-metadata:s:0 title=front -metadata:s:2 title=rear -metadata:s:3 title=cabin"


def dashcam(suffix="mp4"):
    """Streams 0 and 1 are from second 0, and streams 2 and 3 from second 20."""
    return combined(suffix, recording("mp4"), recording("mp4", 20), options=TITLES)


def play(data, fragment="", video=None, audio="auto"):
    """The first second that is seen, and the first that is heard."""
    video = {"backend": "pyav", "num_frames": 2} | (video or {})
    connector = MediaConnector({"video": video, "audio": {"audio_backend": audio}})
    loaded = connector.fetch_video(url := data_url(data) + fragment)
    shown = seen(torch.as_tensor(loaded.media[0]).cpu())
    return shown[0], heard(*load_soundtrack(connector, url, loaded))[0][0]


@pytest.mark.parametrize("video", EVERY_BACKEND)
@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
def test_a_track_is_chosen_by_number_or_title(suffix, video):
    for fragment, expected in [
        ("", (0, 0)),
        ("#track=rear", (20, 0)),
        ("#track=2&track=cabin", (20, 20)),
        ("#track=front&track=3&t=1", (1, 21)),
    ]:
        assert play(dashcam(suffix), fragment, video) == expected


@pytest.mark.parametrize("backend", ["auto", "soundfile", *FFMPEG_BACKENDS])
def test_a_sound_is_chosen_on_every_backend(backend):
    fetch = MediaConnector({"audio": {"audio_backend": backend}}).fetch_audio
    assert heard(*fetch(data_url(dashcam()) + "#track=cabin"))[0] == [20, 21]


@pytest.mark.parametrize("video", EVERY_BACKEND)
@pytest.mark.parametrize("suffix", ["ts", "mkv"])
def test_the_largest_picture_is_shown_if_none_is_the_default(suffix, video):
    cameras = recording("mp4", sound=0), recording("mp4", 20, size="96x64")
    data = combined(suffix, *cameras, options="-disposition 0")
    assert play(data, video=video) == (20, 20)


@pytest.mark.parametrize("audio", FFMPEG_BACKENDS)
@pytest.mark.parametrize("suffix", ["ts", "mp4", "mkv"])
@pytest.mark.parametrize(
    ("second", "flags", "expected"),
    [("-b:a 160k", "0", 0), ("-ac 2", "0", 20), ("-ac 2", "default", 20)],
)
def test_the_sound_is_the_ffmpeg_commands(suffix, audio, second, flags, expected):
    tracks = recording("mp4"), recording("mp4", 20, options=f"-vn {second}")
    flags = "default" if suffix == "mp4" else flags  # Else it marks the first alone.
    data = combined(suffix, *tracks, options=f"-disposition:a {flags}")
    by_ffmpeg = np.frombuffer(ffmpeg("raw", "-ac 1 -f f32le", data), "f4")
    assert play(data, audio=audio)[1] == heard(by_ffmpeg, 48000)[0][0] == expected


@pytest.mark.parametrize("audio", FFMPEG_BACKENDS)
def test_the_sound_is_that_of_the_programme_shown(audio):
    channels = recording("ts"), recording("ts", 20, options="-ac 2")
    data = combined("ts", *channels, options=TWO_CHANNELS)
    assert play(data, audio=audio) == (0, 0)
    assert play(data, "#track=2") == play(data, "#track=3") == (20, 20)
    packets = np.frombuffer(data, np.uint8).reshape(-1, 188)
    is_first_channel = (packets[:, 1] & 31 == 1) & (packets[:, 2] < 2)
    assert play(packets[~is_first_channel].tobytes(), audio=audio) == (20, 20)


def test_the_other_cameras_are_named():
    def info(data, fragment=""):
        video = MediaConnector().fetch_video(data_url(data) + fragment)
        return describe_video(video[1]).model_dump(include={"track", "other_tracks"})

    rear = {"number": 2, "title": "rear", "width": 64, "height": 48}
    assert info(dashcam()) == {"track": 0, "other_tracks": [rear]}
    front = rear | {"number": 0, "title": "front"}
    assert info(dashcam(), "#track=2") == {"track": 2, "other_tracks": [front]}
    assert info(recording("mp4")) == {"track": 0, "other_tracks": []}


@pytest.mark.parametrize(
    ("fetch", "fragment", "cause"),
    [
        ("video", "track=side", r"no track 'side'.* 2 \(video, 'rear'\)"),
        ("audio", "track=4", "no track '4'"),
        ("video", "track=", "no track ''"),
        ("video", "track=0&track=2", "more than one video"),
        ("video", "track=VideoHandler", "more than one video"),
        ("video", "track=1", "names a sound, but none of the cameras"),
        ("video", "xywh=0,0,8,8", "'xywh', which is not supported"),
        ("audio", "t=1&id=chapter", "'id', which is not supported"),
        ("video", "start=1", "'start', which is not supported"),
        ("video", "bytes=0-99", "'bytes', which is not supported"),
        ("video", f"xywh=0,0,8,8&{'x' * 2000}", "'xywh', which is not supported"),
        ("image", "xywh=0,0,8,8", "'xywh', which is not supported"),
        ("image", "t=1", "'t', which is not supported"),
    ],
    ids=lambda value: value[:20],
)
def test_what_is_not_honoured_is_the_requests_fault(fetch, fragment, cause):
    with pytest.raises(ValueError, match=cause) as caught:
        getattr(MediaConnector(), f"fetch_{fetch}")(f"{data_url(dashcam())}#{fragment}")
    assert create_error_response(caught.value).error.code == 400


def test_what_cannot_choose_a_track_says_so(monkeypatch):
    class Own(VideoLoader):
        @classmethod
        def load_bytes(cls, data, **kwargs):
            return decode_all(data), {}

    monkeypatch.setitem(VIDEO_LOADER_REGISTRY.name2class, "own", Own)
    url = data_url(dashcam()) + "#track=rear"
    with pytest.raises(ValueError, match="cannot choose a track"):
        MediaConnector({"video": {"video_backend": "own"}}).fetch_video(url)
    with pytest.raises(ValueError, match="cannot choose a track"):
        _ = MediaConnector().fetch_video(url).original_bytes


def test_a_model_that_takes_the_sound_out_itself_takes_that_track():
    from vllm.model_executor.models import nano_nemotron_vl as model
    from vllm.multimodal.parse import MultiModalDataParser

    connector = MediaConnector({"video": {"video_backend": "nemotron_vl"}})
    video = connector.fetch_video(data_url(dashcam()) + "#track=0&track=cabin")
    parser = MultiModalDataParser(target_sr=16000, video_needs_metadata=True)
    items = parser.parse_mm_data({"video": [video]})
    extract = model.NanoNemotronVLMultiModalProcessor._extract_audio_from_videos
    _, (audio,), _ = extract(SimpleNamespace(data_parser=parser), items)
    assert heard(*audio)[0] == [20, 21]


def test_no_cache_of_the_front_end_takes_one_track_for_another():
    repeats = DecodedMediaCache(2**26, "blake3")
    with using(MediaContext(repeats=repeats, indexes=IndexCache())):
        assert play(dashcam(), "#track=0&track=1") == (0, 0)
        assert play(dashcam(), "#track=2&track=3") == (20, 20)
        for suffix in ("mp4", "ts"):
            for track, second in [("0", 0), ("2", 20)]:
                with within(None, (track,)):
                    source = Recorded(dashcam(suffix), suffix)
                    frames, _ = VideoBackend.load_bytes(source, 2, backend="pyav")
                assert seen(frames)[0] == second


def test_one_uuid_has_a_key_for_each_part_of_its_file(tmp_path):
    renderer = make_renderer("Qwen3VL", tmp_path)

    def key(fragment, uuid="a"):
        url = None if fragment is None else {"url": data_url(dashcam()) + fragment}
        content = [{"type": "video_url", "video_url": url, "uuid": uuid}]
        _, (prompt,) = renderer.render_chat(
            [[{"role": "user", "content": content}]],
            ChatParams(chat_template_content_format="string"),
        )
        return prompt["mm_hashes"]["video"][0]

    keys = [key(fragment) for fragment in ("", "#t=0,1", "#t=1,2", "#track=rear")]
    assert len(set(keys)) == 4
    assert key("#top") == keys[0]
    assert key("#t=0,1", "a#t=0,1") == key(None, "a#t=0,1") == keys[1]
