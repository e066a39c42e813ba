# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The audio backends by name, and the choice among them."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, BinaryIO

import numpy.typing as npt

from vllm import envs
from vllm.utils.registry import ExtensionManager

AudioSource = BinaryIO | Path | str


AUDIO_LOADER_REGISTRY = ExtensionManager()


class AudioLoader(ABC):
    """A backend. Register it with `@AUDIO_LOADER_REGISTRY.register(name)`."""

    def check_installed(self) -> None:  # noqa: B027
        """Raise ImportError if a library that this backend needs is missing."""

    @abstractmethod
    def load(
        self,
        source: AudioSource,
        *,
        sr: float | None,
        mono: bool,
        max_duration_s: float | None,
        max_decode_bytes: int | None,
    ) -> tuple[npt.NDArray, float]:
        """Decode `source` to a float32 waveform and its rate, as `load_audio` does.

        Raise ValueError for a bad file. The result is checked against the limits
        afterwards, but only the backend can hold them while it decodes.
        """


def get_audio_loader(name: object, option: str = "audio backend") -> AudioLoader:
    """The backend `name`, or else the one that the environment names."""
    name = name or envs.VLLM_AUDIO_LOADER_BACKEND
    if not isinstance(name, str) or name not in AUDIO_LOADER_REGISTRY.name2class:
        raise ValueError(f"Unknown {option} {name!r}. {_available()}")
    return AUDIO_LOADER_REGISTRY.load(name)


def configured_audio_backend(mm_config: Any) -> str:
    """The server's backend, given its `MultiModalConfig` or None."""
    options = mm_config.media_io_kwargs.get("audio", {}) if mm_config else {}
    return options.get("audio_backend") or envs.VLLM_AUDIO_LOADER_BACKEND


def check_audio_backend(mm_config: Any) -> None:
    """Refuse to start with a backend that is unknown or not installed."""
    name = configured_audio_backend(mm_config)
    if missing := _why_missing(get_audio_loader(name)):
        raise ValueError(
            f"The audio backend {name!r} is not installed: {missing}. {_available()}"
        )


def _why_missing(loader: AudioLoader) -> str | None:
    try:
        if isinstance(loader, AudioLoader):
            loader.check_installed()
    except (ImportError, OSError) as error:
        return str(error).rstrip(".") or type(error).__name__
    return None


def _available() -> str:
    names = [
        name
        for name in sorted(AUDIO_LOADER_REGISTRY.name2class)
        if not _why_missing(AUDIO_LOADER_REGISTRY.load(name))
    ]
    return f"Available backends: {names}"
