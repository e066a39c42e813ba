# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""`#t=START,END` on a video's URL."""

import asyncio
import io

import numpy as np
import pytest
from PIL import Image

from vllm.entrypoints.serve import create_error_response
from vllm.multimodal.hasher import MultiModalHasher
from vllm.multimodal.loading.context import MediaContext, using
from vllm.multimodal.loading.frame_fit import FrameLoad
from vllm.multimodal.loading.frame_times import on_even_clock
from vllm.multimodal.loading.repeats import DecodedMediaCache, reusing_decoded_media
from vllm.multimodal.loading.video_info import describe_video
from vllm.multimodal.media import MediaConnector
from vllm.multimodal.parse import MultiModalDataParser
from vllm.multimodal.prepare.fit import FrameFit
from vllm.multimodal.video import VIDEO_LOADER_REGISTRY, VideoBackend, VideoLoader
from vllm.renderers import ChatParams
from vllm.utils.media_fragments import TimeRange

from ..tiny_models import make_renderer
from ..video_decoders.backends import BACKENDS
from ..video_decoders.clips import data_url, decode_all, encode, picture


def fetch(data, fragment, **options):
    connector = MediaConnector({"video": {"num_frames": 4, **options}})
    return connector.fetch_video(data_url(data) + fragment)


@pytest.mark.parametrize(
    "value",
    ["", ",", "1,1", "2,1", "1.6,9", "50"]
    + ["-1,2", "a,b", "1,2,3", "0:61", "1:2", "nan", "smpte:0:00:01:00"],
)
def test_a_bad_range_is_the_requests_fault(value):
    with pytest.raises(ValueError, match="time range") as caught:
        fetch(encode(), f"#t={value}")
    assert create_error_response(caught.value).error.code == 400


@pytest.mark.parametrize("container", ["mp4", "matroska", "mpegts"])
@pytest.mark.parametrize("backend", BACKENDS)
def test_the_rule_samples_within_the_range(backend, container):
    data = encode(container=container, g=12)
    frames, metadata = fetch(data, "#t=0.6,1", backend=backend)
    np.testing.assert_array_equal(frames, decode_all(data)[[15, 18, 21, 24]])
    assert describe_video(metadata).timestamps == [0.6, 0.72, 0.84, 0.96]
    # The model is given a clip of its own.
    _, told = on_even_clock(frames, metadata)
    assert (told["frames_indices"], told["total_num_frames"]) == ([0, 3, 6, 9], 10)
    assert (told["fps"], told["duration"]) == (25, 0.4)


def test_frames_that_lie_close_together_are_told_apart():
    data = encode(times=(0, 40, 80, 82, 120, 160), bf=0)
    for fragment, numbers in [("#t=0.04,0.082", [1, 2]), ("#t=0.082,0.16", [3, 4])]:
        frames, _ = fetch(data, fragment, backend="pyav")
        np.testing.assert_array_equal(frames, decode_all(data)[numbers])


def test_ranges_side_by_side_share_no_frame_and_lose_none():
    data = encode(container="matroska", rate=30)
    cuts = [0, 0.067, 0.433, 0.7, 99]
    pieces = [
        fetch(data, f"#t={a},{b}", num_frames=-1, backend="pyav")[0]
        for a, b in zip(cuts, cuts[1:])
    ]
    assert [len(piece) for piece in pieces] == [2, 11, 8, 19]
    np.testing.assert_array_equal(np.concatenate(pieces), decode_all(data))


@pytest.mark.parametrize(
    ("fragment", "numbers", "times"),
    [
        ("#t=2,3", [2, 2], [2, 2]),
        ("#t=2,2.1", [2], [2]),
        ("#t=3,5.05", [2, 3, 4], [3, 5, 5.04]),
    ],
)
@pytest.mark.parametrize("backend", BACKENDS)
def test_a_frame_that_stays_on_show_belongs_to_the_range(
    backend, fragment, numbers, times
):
    data = encode(times=(0, 40, 80, 5000, 5040, 5080))
    frames, metadata = fetch(data, fragment, backend=backend)
    np.testing.assert_array_equal(frames, decode_all(data)[numbers])
    assert describe_video(metadata).timestamps == times


@pytest.mark.parametrize("family", ["Qwen2VL", "Qwen3VL", "Glm4v"])
def test_a_model_that_needs_two_frames_takes_a_range_of_one_slide(family, tmp_path):
    url = data_url(encode(times=(0, 40, 80, 5000, 5040, 5080))) + "#t=1,4"
    content = [{"type": "video_url", "video_url": {"url": url}}]
    _, (prompt,) = make_renderer(family, tmp_path).render_chat(
        [[{"role": "user", "content": content}]],
        ChatParams(chat_template_content_format="string"),
    )
    assert prompt["mm_kwargs"]["video"][0].get_data()["video_grid_thw"][0] == 1


@pytest.mark.parametrize("kind", ["GIF", "WEBP"])
@pytest.mark.parametrize(("count", "size"), [(2, (16, 24)), (3, (64, 96))])
def test_a_range_s_every_frame_is_left_for_the_processor_to_resize(kind, count, size):
    first, *others = (Image.fromarray(picture(n, 96, 64)) for n in range(6))
    first.save(file := io.BytesIO(), kind, append_images=others, duration=100)
    load = FrameLoad(FrameFit(lambda *_: (16, 24), "pillow_bicubic"))
    with using(MediaContext(frame_load=load, time_range=TimeRange(0.1, 0.4))):
        frames, _ = VideoBackend.load_bytes(file.getvalue(), count, backend="pyav")
    assert frames.shape == (count, *size, 3)


def test_keyframes_are_taken_from_the_range_alone():
    options = {"backend": "pyav", "num_frames": 2, "keyframe_sampling": "nearest"}
    _, metadata = fetch(encode(g=12), "#t=0.1,1.4", **options)
    assert describe_video(metadata).timestamps == [0.48, 0.96]


@pytest.mark.parametrize("loader", ["qwen3_vl", "glm5next", "molmo2"])
def test_other_models_rules(loader):
    data = encode(g=12)
    frames, metadata = fetch(data, "#t=0.4,1.6", video_backend=loader)
    numbers = [round(25 * time) for time in describe_video(metadata).timestamps]
    assert min(numbers) == 10
    np.testing.assert_array_equal(frames, decode_all(data)[numbers])


@pytest.mark.parametrize("has_cache", [False, True])
def test_no_cache_takes_one_range_for_another(has_cache):
    def key(fragment):
        url = data_url(encode()) + fragment
        video = asyncio.run(MediaConnector().fetch_video_async(url))
        parser = MultiModalDataParser(video_needs_metadata=True)
        item = parser.parse_mm_data({"video": [video]})["video"].get_item_for_hash(0)
        return MultiModalHasher.hash_kwargs("blake3", video=item), video[0].tobytes()

    cache = DecodedMediaCache(2**26, "blake3") if has_cache else None
    with reusing_decoded_media(cache, None):
        first, second, again = map(key, ["#t=0,0.4", "#t=0.4,0.8", "#t=0,0.4"])
    assert first[0] != second[0] and first[1] != second[1]
    assert again == first


def test_what_cannot_apply_a_range_says_so(monkeypatch):
    class Own(VideoLoader):
        @classmethod
        def load_bytes(cls, data, **kwargs):
            return decode_all(data), {}

    monkeypatch.setitem(VIDEO_LOADER_REGISTRY.name2class, "own", Own)
    with pytest.raises(ValueError, match="cannot apply the time range #t=0,1"):
        fetch(encode(), "#t=0,1", video_backend="own")
    with pytest.raises(ValueError, match="decodes the whole file itself"):
        _ = fetch(encode(), "#t=0,1").original_bytes
    with pytest.raises(ValueError, match="cannot have a time range"):
        MediaConnector().fetch_video("data:video/jpeg;base64,AAAA#t=0,1")


def test_every_backend_is_tested():
    assert BACKENDS == ["pyav", "opencv", "torchcodec", "auto"]
