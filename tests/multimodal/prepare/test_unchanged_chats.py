# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Each family's real processor tells the model when the remaining frames were taken."""

from functools import cache

import pytest
import regex as re
import torch

from vllm.config import VllmConfig
from vllm.renderers import ChatParams, renderer_from_config

from ..tiny_video_models import model_config
from ..video_decoders.clips import data_url
from .still_clips import PLACES, still_clip

COUNT = len(PLACES)
UNIFORM = {"video_backend": "opencv", "num_frames": COUNT}
QWEN_TIME = r"<([\d.]+) seconds>"


def create_renderer(family, folder, **options):
    config = model_config(family, folder, dtype="float32", **options)
    return renderer_from_config(VllmConfig(model_config=config))


@pytest.fixture(scope="module")
def renderer_of(tmp_path_factory):
    @cache
    def create(family):
        folder = tmp_path_factory.mktemp(family)
        return create_renderer(family, folder, max_model_len=16384)

    # Compiling Nemotron's processor would take longer than all these tests.
    with torch.compiler.set_stance("force_eager"):
        yield create


def render(renderer, data=None, uuid=None, **video):
    """The prompt's text, and the prompt."""
    url = data_url(data or still_clip())
    content = [{"type": "video_url", "video_url": {"url": url}, "uuid": uuid}]
    is_smolvlm = renderer.model_config.hf_config.model_type == "smolvlm"
    _, (prompt,) = renderer.render_chat(
        [[{"role": "user", "content": content}]],
        ChatParams(
            chat_template_content_format="openai" if is_smolvlm else "string",
            media_io_kwargs={"video": UNIFORM | video},
        ),
    )
    return renderer.tokenizer.decode(prompt["prompt_token_ids"]), prompt


def times_in(text, pattern):
    return [float(time) for time in re.findall(pattern, text)]


@pytest.mark.parametrize(
    ("family", "pattern", "times"),
    [
        ("Qwen3VL", QWEN_TIME, [0.5, 4.5, 10.5]),
        ("Glm4v", r"<\|end_of_image\|>(\d+)", [0, 4, 10]),
        ("Gemma4", r"00:(\d\d)", [0, 5, 10]),
        ("SmolVLM", r"Frame from 00:(\d\d)", [0, 5, 10]),
        ("Molmo2", r"([\d.]+) <", [0, 5, 10]),
        ("Nemotron", r"sampled at ([\d.]+)", [0, 5, 10]),
    ],
)
def test_the_prompt_has_the_true_times(
    renderer_of, monkeypatch, family, pattern, times
):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    renderer = renderer_of(family)
    text, _ = render(renderer, drop_unchanged=True)
    assert times_in(text, pattern) == times
    text, _ = render(renderer, still_clip((0,) * COUNT), drop_unchanged=True)
    assert times_in(text, pattern) == times[:1]


def test_the_patches_that_stay_are_as_they_were(renderer_of):
    def patches(**options):
        _, prompt = render(renderer_of("Qwen3VL"), num_frames=12, **options)
        data = prompt["mm_kwargs"]["video"][0].get_data()
        by_time = data["pixel_values_videos"].chunk(len(data["timestamps"]))
        return dict(zip(map(float, data["timestamps"]), by_time, strict=True))

    every, kept = patches(), patches(drop_unchanged=True)
    assert (len(every), len(kept)) == (6, 3)
    assert all(torch.equal(kept[time], every[time]) for time in kept)


def test_a_variable_rate_keeps_its_times(renderer_of):
    data = still_clip(seconds=(0, 1, 2, 3, 4, 20, 21, 22, 23, 24, 30, 31, 32))
    text, _ = render(renderer_of("Qwen3VL"), data, drop_unchanged=True)
    assert times_in(text, QWEN_TIME) == [0.5, 12, 30.5]


@pytest.mark.parametrize("uuid", [None, "camera"])
def test_each_setting_has_its_own_cache_key(renderer_of, uuid):
    on = {"drop_unchanged": True}
    settings = [({}, 7), (on, 3), (on | {"change_threshold": 250}, 1)]
    keys = set()
    for options, pairs in settings * 2:
        text, prompt = render(renderer_of("Qwen3VL"), uuid=uuid, **options)
        assert len(times_in(text, QWEN_TIME)) == pairs
        keys.add(*prompt["mm_hashes"]["video"])
    assert len(keys) == len(settings)


@pytest.mark.parametrize("family", ["Qwen2_5_VL", "InternVL"])
def test_a_model_without_times_refuses_the_request(renderer_of, family):
    with pytest.raises(ValueError, match="not told each frame's time"):
        render(renderer_of(family), drop_unchanged=True)


def test_only_a_model_with_times_starts_with_the_option(tmp_path):
    options = {"media_io_kwargs": {"video": {"drop_unchanged": True}}}
    text, _ = render(create_renderer("Qwen3VL", tmp_path / "told", **options))
    assert len(times_in(text, QWEN_TIME)) == 3
    with pytest.raises(ValueError, match="not told each frame's time"):
        create_renderer("Qwen2_5_VL", tmp_path / "untold", **options)
