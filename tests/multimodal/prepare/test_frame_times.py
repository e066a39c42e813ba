# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The times in a model's input are those that are burnt into its frames."""

import io
from functools import cache

import av
import numpy as np
import pytest
import regex as re
import torch

from vllm.config import VllmConfig
from vllm.multimodal.loading.frame_times import on_even_clock, with_frame_times
from vllm.multimodal.parse import MultiModalDataParser
from vllm.renderers import ChatParams, renderer_from_config

from ..tiny_video_models import model_config
from ..video_decoders.backends import BACKENDS
from ..video_decoders.clips import data_url, encode, load

SLOWING = (*range(0, 1200, 40), *range(1200, 4200, 300))
# When each frame appears, in milliseconds.
CLIPS = {
    "constant": [round(n * 1000 / 30) for n in range(360)],
    "one a second": [n * 1000 for n in range(12)],
    "variable": [*range(0, 3000, 40), *range(3000, 12000, 500)],
    "sparse": [0, 1000, 2000, 3000, 4000, 5000, 18000, 19000],
}
RANGES = {"whole": (0, ""), "range": (2, "#t=2,11")}
BITS = 16
QWEN3 = (r"<([\d.]+) seconds>", 2, 0.06)
# What finds a time in the prompt, how many frames share one, and how it is rounded.
# 1 stands for truncation to seconds.
STATED = {
    "Qwen3VL": QWEN3,
    "Qwen3VLMoe": QWEN3,
    "Glm4v": (r"<\|end_of_image\|>(\d+)", 2, 1),
    "Gemma4": (r"00:(\d\d)", 1, 1),
    "Gemma4Unified": (r"00:(\d\d)", 1, 1),
    "SmolVLM": (r"Frame from 00:(\d\d)", 1, 1),
    "Nemotron": (r"sampled at ([\d.]+)", 1, 0.021),
}
PACED = ["Qwen2_5_VL", "Qwen2_5Omni", "Qwen3OmniMoe"]


@cache
def burnt_clip(name):
    """Each frame shows its time in milliseconds, as black and white bars."""
    file = io.BytesIO()
    with av.open(file, "w", "matroska") as output:
        stream = output.add_stream("libx264", 30, {"preset": "ultrafast", "g": "30"})
        stream.width, stream.height = 8 * BITS, 64
        stream.codec_context.time_base = base = av.AVRational(1, 1000)
        for time in CLIPS[name]:
            bars = (255 * (time >> np.arange(BITS) & 1)).astype(np.uint8).repeat(8)
            frame = av.VideoFrame.from_ndarray(np.tile(bars[:, None], (64, 1, 3)))
            frame.pts, frame.time_base = time, base
            output.mux(stream.encode(frame))
        output.mux(stream.encode(None))
    return file.getvalue()


def burnt_times(frames):
    frames = np.asarray(frames)
    _, height, width, _ = frames.shape
    middles = ((np.arange(BITS) + 0.5) * width / BITS).astype(int)
    return (frames[:, height // 2, middles, 1] > 127) @ 2 ** np.arange(BITS) / 1000


@pytest.fixture(scope="module")
def renderer_of(tmp_path_factory):
    @cache
    def create(family):
        folder = tmp_path_factory.mktemp(family)
        config = model_config(family, folder, dtype="float32", max_model_len=16384)
        return renderer_from_config(VllmConfig(model_config=config))

    with torch.compiler.set_stance("force_eager"):
        yield create


@pytest.fixture
def render(renderer_of, monkeypatch):
    """The prompt's text, the video's input, and the times on the processor's frames."""
    parsed, parse = [], MultiModalDataParser._get_video_with_metadata

    def watched(*arguments):
        parsed.append(parse(*arguments))
        return parsed[-1]

    monkeypatch.setattr(MultiModalDataParser, "_get_video_with_metadata", watched)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)

    def run(family, clip, fragment="", **video):
        renderer = renderer_of(family)
        renderer.clear_mm_cache()
        url = data_url(burnt_clip(clip)) + fragment
        content = [{"type": "video_url", "video_url": {"url": url}}]
        params = ChatParams(
            chat_template_content_format="openai" if family == "SmolVLM" else "string",
            media_io_kwargs={"video": video},
        )
        _, (prompt,) = renderer.render_chat(
            [[{"role": "user", "content": content}]], params
        )
        frames = getattr(parsed[-1][0], "media", parsed[-1][0])
        text = renderer.tokenizer.decode(prompt["prompt_token_ids"])
        return text, prompt["mm_kwargs"]["video"][0].get_data(), burnt_times(frames)

    return run


@pytest.mark.parametrize("part", RANGES)
@pytest.mark.parametrize("clip", CLIPS)
@pytest.mark.parametrize("family", STATED)
def test_a_prompt_states_its_frames_times(render, family, clip, part):
    (pattern, group, rounding), (start, fragment) = STATED[family], RANGES[part]
    few = {"num_frames": 7} if group == 1 else {}
    text, _, burnt = render(family, clip, fragment, **few)
    told = [float(time) for time in re.findall(pattern, text)]
    groups = np.pad(burnt - start, (0, -len(burnt) % group), "edge").reshape(-1, group)
    if rounding == 1:
        assert told == groups[:, 0].astype(int).tolist()
    else:
        assert told == pytest.approx(groups.mean(1), abs=rounding)


def assert_on_show(clip, burnt, moments):
    """Each frame is on the screen at its moment, to within a frame at 25 a second."""
    times = np.array([*CLIPS[clip], np.inf]) / 1000
    ends = times[np.searchsorted(times, burnt, "right")]
    assert (burnt - 0.051 <= moments).all() and (moments <= ends + 0.051).all()


@pytest.mark.parametrize("part", RANGES)
@pytest.mark.parametrize("clip", CLIPS)
@pytest.mark.parametrize("family", PACED)
def test_one_pace_places_every_frame(render, family, clip, part):
    start, fragment = RANGES[part]
    for options in ({}, {"fps": 0.5}, {"min_frames": 6, "max_frames": 6}):
        _, video, burnt = render(family, clip, fragment, **options)
        pace = float(video["second_per_grid_ts"]) / 2
        assert_on_show(clip, burnt, start + pace * np.arange(len(burnt)))
        assert pace * len(burnt) > 8


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_model_with_one_pace_misses_no_slide(render, backend):
    _, _, burnt = render("Qwen2_5_VL", "sparse", backend=backend)
    assert sorted(set(burnt * 1000)) == CLIPS["sparse"] and len(burnt) == 20


@pytest.mark.parametrize("part", RANGES)
@pytest.mark.parametrize("clip", CLIPS)
def test_a_processor_that_samples_gets_a_clip_of_one_rate(render, clip, part):
    start, fragment = RANGES[part]
    text, _, burnt = render("Molmo2", clip, fragment)
    told = np.array(re.findall(r"([\d.]+) <", text), float)
    if len(burnt) <= 32 and clip == "sparse":
        assert told == pytest.approx(burnt - start)
    else:
        _, metadata = load(burnt_clip(clip), [0])
        rate = len(burnt) / (9 if fragment else metadata["duration"])
        assert_on_show(clip, burnt, start + np.arange(len(burnt)) / rate)
        assert told[-1] == pytest.approx(burnt[-1] - start, abs=0.55)


def test_whole_seconds_survive_a_rate_that_is_a_little_too_high():
    indices = [0, 30, 60, 90]
    metadata = {"fps": 30.000001, "duration": 4, "frames_indices": indices}
    for samples in (False, True):
        timed = with_frame_times(
            metadata | {"do_sample_frames": samples}, {n: n / 30 for n in indices}
        )
        _, told = on_even_clock(np.zeros(4), timed)
        assert [int(i / told["fps"]) for i in told["frames_indices"]] == [0, 1, 2, 3]


@pytest.mark.parametrize("backend", BACKENDS)
def test_variable_rate_frames_keep_their_times(backend):
    frames, metadata = load(encode(times=SLOWING), [0, 20, 35, 39], backend=backend)
    assert metadata["frames_indices"] == [0, 20, 35, 39]
    _, told = on_even_clock(frames, metadata)
    assert [i / told["fps"] for i in told["frames_indices"]] == [0, 0.8, 2.7, 3.9]
    assert told.keys() == metadata.keys()


def test_constant_rate_metadata_reaches_the_model_unchanged():
    frames, metadata = load(encode(), [0, 39])
    assert on_even_clock(frames, metadata)[1] is metadata
