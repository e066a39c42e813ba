# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Which backend is used, and when another is."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest

from vllm.config.multimodal import MultiModalConfig
from vllm.multimodal.audio import AUDIO_LOADER_REGISTRY, AudioLoader
from vllm.multimodal.audio_decoders.registry import (
    check_audio_backend,
    configured_audio_backend,
)
from vllm.multimodal.media import AudioMediaIO
from vllm.multimodal.media import audio as audio_module
from vllm.renderers import renderer_from_config

from .tracks import encode


@pytest.fixture
def plugin(monkeypatch):
    classes = dict(AUDIO_LOADER_REGISTRY.name2class)
    monkeypatch.setattr(AUDIO_LOADER_REGISTRY, "name2class", classes)

    @AUDIO_LOADER_REGISTRY.register("plugin")
    class Plugin(AudioLoader):
        def load(self, source, **options):
            return np.ones(len(source.read()), np.float32), 10


def config(backend):
    return MultiModalConfig(media_io_kwargs={"audio": {"audio_backend": backend}})


def test_the_option_overrides_the_environment(plugin, monkeypatch):
    data = encode("wav", seconds=0.01)
    assert configured_audio_backend(MultiModalConfig()) == "auto"
    assert AudioMediaIO().load_bytes(data)[1] == 44100
    assert AudioMediaIO(audio_backend="plugin").load_bytes(data)[1] == 10

    monkeypatch.setenv("VLLM_AUDIO_LOADER_BACKEND", "plugin")
    assert configured_audio_backend(MultiModalConfig()) == "plugin"
    assert configured_audio_backend(config("pyav")) == "pyav"
    assert AudioMediaIO().load_bytes(data)[1] == 10
    assert AudioMediaIO(audio_backend="pyav").load_bytes(data)[1] == 44100


@pytest.mark.parametrize("name", ["ffmpeg", ["pyav"], 1])
def test_an_unknown_backend_lists_the_valid_ones(plugin, name):
    valid = "'auto', 'plugin', 'pyav', 'soundfile', 'torchcodec'"
    with pytest.raises(ValueError, match=f"Unknown audio backend.*{valid}"):
        check_audio_backend(config(name))
    with pytest.raises(ValueError, match=f"Unknown audio_backend.*{valid}"):
        AudioMediaIO(audio_backend=name)


@pytest.mark.parametrize("name", ["pyav", "soundfile", "torchcodec"])
def test_an_uninstalled_backend_is_refused_and_not_listed(name, monkeypatch):
    check_audio_backend(config(name))
    if name == "torchcodec":
        monkeypatch.setattr(audio_module, "AudioDecoder", None)
    else:
        monkeypatch.setitem(sys.modules, name.removeprefix("py"), None)
    with pytest.raises(ValueError, match=f"'{name}' is not installed") as error:
        check_audio_backend(config(name))
    listed = str(error.value).partition("Available backends")[2]
    assert "auto" in listed and name not in listed
    check_audio_backend(config("auto"))


def test_an_unknown_backend_stops_the_start():
    model = SimpleNamespace(
        supports_multimodal_inputs=True, multimodal_config=config("ffmpeg")
    )
    with pytest.raises(ValueError, match="Unknown audio backend 'ffmpeg'"):
        renderer_from_config(SimpleNamespace(model_config=model))
