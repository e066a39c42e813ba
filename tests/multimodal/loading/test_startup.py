# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A wrong `--media-io-kwargs` stops the start."""

import inspect
from argparse import Namespace

import pytest

from vllm.entrypoints.launchers import frontend_selection
from vllm.multimodal.media import option_checks
from vllm.multimodal.media.connector import MODALITY_IO_MAP
from vllm.multimodal.media.option_checks import check_media_io_kwargs
from vllm.multimodal.video import VIDEO_LOADER_REGISTRY, VideoBackend

from ..tiny_models import make_renderer
from ..video_decoders.clips import encode


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        ({"vidio": {}}, "modality 'vidio'. Did you mean 'video'"),
        ({"video": {"num_frmaes": 4}}, "Did you mean 'num_frames'"),
        ({"image": {"image_mod": "L"}}, "Did you mean 'image_mode'"),
        ({"audio": {"backend": "pyav"}}, "Did you mean 'audio_backend'"),
        ({"audio": {"max_filesize_mb": -1}}, "max_filesize_mb must be"),
        ({"image": {"image_backend": "x"}}, "Unknown image_backend"),
        ({"video": {"video_backend": "torchcodec"}}, '"backend": "torchcodec"'),
        ({"video": {"video_backend": "qwen3vl"}}, "Did you mean 'qwen3_vl'"),
        ({"video": {"backend": "pynvideocodec"}}, "Did you mean 'pynvvideocodec'"),
        ({"video": {"hw_decoders": 2}}, "hw_decoders is not supported by"),
        (
            {"video": {"backend": "torchcodec", "frame_recovery": True}},
            "frame_recovery",
        ),
    ],
)
def test_a_wrong_option_is_refused(kwargs, message):
    with pytest.raises(ValueError, match=message):
        check_media_io_kwargs(kwargs, None)


def test_a_plugin_keeps_its_own_options(monkeypatch):
    class Plugin(VideoBackend): ...

    monkeypatch.setitem(VIDEO_LOADER_REGISTRY.name2class, "plugin", Plugin)
    check_media_io_kwargs({"video": {"video_backend": "plugin", "mine": 1}}, None)
    check_media_io_kwargs({"video": {"mine": 1}}, "plugin")
    with pytest.raises(ValueError, match="mine"):
        check_media_io_kwargs({"video": {"mine": 1}}, "qwen3_vl")


@pytest.mark.parametrize(("loader", "warnings"), [("qwen3_vl", 1), ("opencv", 0)])
def test_an_ignored_option_is_warned_of(monkeypatch, loader, warnings):
    seen = []
    monkeypatch.setattr(option_checks.logger, "warning", lambda *a: seen.append(a))
    check_media_io_kwargs({"video": {"num_frames": 4}}, loader)
    assert [arguments[2] for arguments in seen] == ["num_frames"] * warnings


OTHER_VALUES = {
    "num_frames": 3,
    "fps": 0.5,
    "min_frames": 30,
    "max_frames": 4,
    "max_duration": 2,
    "temporal_patch_size": 3,
    "overflow_strategy": "truncate",
    "frame_sample_mode": "fps",
    "max_fps": 0.5,
    "sampling_fps": 1,
}
LOADERS = [
    name
    for name in VIDEO_LOADER_REGISTRY.name2class
    if option_checks.is_built_in_loader(name) and name != "pynvvideocodec"
]


@pytest.mark.parametrize("name", LOADERS)
def test_the_table_of_sampler_options_is_true(name):
    loader, data = VIDEO_LOADER_REGISTRY.load(name), encode(frames=200, size=(32, 32))

    def chosen(**options):
        options = {"sampling_fps": 5, **options}
        return list(loader.load_bytes(data, **options)[1]["frames_indices"])

    # Some options matter only beside another.
    settings = [
        {"num_frames": 40, "frame_sample_mode": "uniform_last_frame"},
        {"num_frames": 40, "frame_sample_mode": "fps", "max_frames": 6},
    ]
    # These two are read only for rates and lengths that this clip does not have.
    rare = {"glm5next": {"temporal_patch_size"}, "molmo2": {"sampling_fps"}}
    assert option_checks.SAMPLER_OPTIONS[name] - rare.get(name, set()) == {
        option
        for option in option_checks.ANY_SAMPLERS_OPTIONS
        for base in settings
        if chosen(**base) != chosen(**base | {option: OTHER_VALUES[option]})
    }


def start(folder, **video):
    return make_renderer("Qwen3VL", folder, media_io_kwargs={"video": video})


def test_a_renderer_checks_its_options(tmp_path):
    with pytest.raises(ValueError, match="Invalid --media-io-kwargs"):
        start(tmp_path, num_frmaes=4)


@pytest.mark.parametrize("modality", ["audio", "image"])
def test_every_option_that_the_base_declares_is_taken(modality):
    declared = inspect.signature(MODALITY_IO_MAP[modality]).parameters
    options = {"max_filesize_mb": 512} | (
        {"image_mode": "RGB"} if modality == "image" else {}
    )
    assert declared.keys() - {"decoded_budget", "kwargs"} == options.keys()
    check_media_io_kwargs({modality: options}, None)


@pytest.mark.parametrize("takes_media", [False, True])
def test_a_server_on_the_rust_front_end_says_what_it_loses(monkeypatch, takes_media):
    seen, facts = (
        [],
        frontend_selection.ModelFacts("generate", False, takes_media, False),
    )
    monkeypatch.setenv("VLLM_USE_RUST_FRONTEND", "1")
    monkeypatch.setenv("VLLM_RUST_FRONTEND_PATH", "vllm-rs")
    monkeypatch.setattr(frontend_selection, "lookup_model_facts", lambda _: facts)
    monkeypatch.setattr(frontend_selection.logger, "warning", seen.append)
    assert frontend_selection.resolve_frontend(Namespace()).frontend == "rust"
    assert ["time ranges" in line for line in seen] == [True] * takes_media
