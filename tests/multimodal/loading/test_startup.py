# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Faults that show at start, and faults that are the request's."""

import pytest

from vllm.config import ModelConfig, VllmConfig
from vllm.entrypoints.serve.exception_handling.error_response import (
    create_error_response,
)
from vllm.multimodal.loading import option_checks
from vllm.multimodal.loading.option_checks import check_media_io_kwargs
from vllm.multimodal.media import MediaConnector, VideoMediaIO
from vllm.multimodal.video import VIDEO_LOADER_REGISTRY, VideoBackend
from vllm.multimodal.video_decoders import warmup
from vllm.multimodal.video_decoders.nvdec import backend as nvdec
from vllm.platforms import current_platform
from vllm.renderers import ChatParams, renderer_from_config

from ..tiny_models import write_model
from ..video_decoders.clips import data_url, encode


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        ({"vidoe": {}}, "modality 'vidoe'. Did you mean 'video'"),
        ({"video": {"num_frmaes": 4}}, "Did you mean 'num_frames'"),
        ({"image": {"image_mod": "L"}}, "Did you mean 'image_mode'"),
        ({"audio": {"backend": "pyav"}}, "Did you mean 'audio_backend'"),
        ({"image": {"image_backend": "x"}}, "Unknown image_backend"),
        ({"video": {"video_backend": "torchcodec"}}, '"backend": "torchcodec"'),
        ({"video": {"video_backend": "qwen3vl"}}, "Did you mean 'qwen3_vl'"),
        ({"video": {"backend": "pynvideocodec"}}, "Did you mean 'pynvvideocodec'"),
        ({"video": {"hw_decoders": 2}}, "not supported by the 'opencv'"),
        ({"video": {"backend": "pyav", "frame_recovery": True}}, "frame_recovery"),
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
    write_model("Qwen3VL", folder)
    config = ModelConfig(str(folder), media_io_kwargs={"video": video})
    return renderer_from_config(VllmConfig(model_config=config))


def test_a_renderer_checks_its_options(tmp_path):
    with pytest.raises(ValueError, match="Invalid --media-io-kwargs"):
        start(tmp_path, num_frmaes=4)


@pytest.mark.parametrize(
    "video",
    [
        {"backend": "pynvvideocodec"},
        {"video_backend": "pynvvideocodec"},
        {"backend": "torchcodec", "device": "cuda"},
        {"backend": "deepstream"},
    ],
    ids=str,
)
def test_a_gpu_backend_without_a_gpu_stops_the_start(tmp_path, monkeypatch, video):
    monkeypatch.setattr(current_platform, "is_cuda", lambda: False)
    with pytest.raises(ValueError, match="needs an NVIDIA GPU"):
        start(tmp_path, **video)


def test_a_missing_driver_library_is_named(monkeypatch):
    def load_nvdec():
        raise ImportError("libnvcuvid.so.1: cannot open shared object file")

    monkeypatch.setattr(nvdec, "load_nvdec", load_nvdec)
    with pytest.raises(ValueError, match="cannot open.*NVIDIA_DRIVER_CAPABILITIES"):
        warmup.warm_up("pynvvideocodec", {})


def test_warming_up_tries_the_decoders_options(tmp_path):
    with pytest.raises(ValueError, match="hw_decoders must be"):
        start(tmp_path, backend="auto", hw_decoders=0).warmup(ChatParams())


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("backend", "options"), [("pynvvideocodec", {}), ("torchcodec", {"device": "cuda"})]
)
def test_warming_up_warns_without_mps(monkeypatch, backend, options):
    seen = []
    monkeypatch.setattr(warmup.logger, "warning", seen.append)
    warmup.warm_up(backend, options)
    has_mps = warmup._has_mps(warmup.decode_device())
    assert has_mps is not None
    assert len(seen) == (not has_mps)


@pytest.mark.parametrize("modality", ["video", "image", "audio"])
@pytest.mark.parametrize(
    ("name", "kind", "cause"),
    [
        ("gone", FileNotFoundError, "No such file"),
        ("folder", IsADirectoryError, "Is a directory"),
        ("file/inside", NotADirectoryError, "Not a directory"),
        ("x" * 300, OSError, "too long"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_an_unreadable_file_is_a_400(tmp_path, modality, name, kind, cause):
    (tmp_path / "folder").mkdir()
    (tmp_path / "file").touch()
    connector = MediaConnector(allowed_local_media_path=str(tmp_path))
    with pytest.raises(kind) as caught:
        getattr(connector, f"fetch_{modality}")((tmp_path / name).as_uri())
    error = create_error_response(caught.value).error
    assert error.code == 400
    assert cause in error.message


@pytest.mark.parametrize(
    "options",
    [
        {"video_backend": "nothing"},
        {"backend": "torchcodec", "frame_recovery": True},
        {"backend": "nothing"},
        {"video_backend": "glmga", "fps": 0},
        {"video_backend": "qwen2_vl", "temporal_patch_size": 0},
    ],
    ids=str,
)
def test_a_requests_wrong_option_is_a_400(tmp_path, options):
    (tmp_path / "clip").write_bytes(encode())
    connector = MediaConnector({"video": options}, allowed_local_media_path=tmp_path)
    with pytest.raises(ValueError) as caught:
        connector.fetch_video((tmp_path / "clip").as_uri())
    assert create_error_response(caught.value).error.code == 400


def test_a_clip_too_short_for_qwen2_vl_says_so():
    with pytest.raises(ValueError, match="at least 2 frames of a video"):
        VIDEO_LOADER_REGISTRY.load("qwen2_vl").load_bytes(encode(frames=1))


def test_a_clip_too_short_for_qwen3_vl_says_so(tmp_path):
    url = data_url(encode(frames=1))
    content = [{"type": "video_url", "video_url": {"url": url}}]
    with pytest.raises(ValueError, match="at least 2 frames of a video, but got 1"):
        start(tmp_path).render_chat(
            [[{"role": "user", "content": content}]],
            ChatParams(chat_template_content_format="string"),
        )


def test_a_request_cannot_set_resource_options():
    configured = {"backend": "torchcodec", "num_ffmpeg_threads": 2}
    names = "num_ffmpeg_threads hw_decoders pool_size timeout_sec max_width max_height"
    asked = dict.fromkeys(names.split(), 9999)
    assert VideoMediaIO.merge_kwargs(configured, asked) == configured
