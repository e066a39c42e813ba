# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The audio backends by name, and the choice among them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import Any

import numpy.typing as npt

from vllm import envs
from vllm.logger import init_logger
from vllm.utils.registry import ExtensionManager

from .source import AudioSource, UnreadableAudioError

logger = init_logger(__name__)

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
        afterwards; `waveform.gather` holds them while decoding.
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


def load_with_first_able(
    loads: Iterable[Callable[..., tuple[npt.NDArray, float]]],
    source: AudioSource,
    **options: Any,
) -> tuple[npt.NDArray, float]:
    """Pass over a backend that is missing or cannot read the file, not a limit."""
    # An exception would keep the failed attempt's samples alive: keep its text.
    causes, missing = [], []
    for load in loads:
        try:
            return load(source, **options)
        except UnreadableAudioError as error:
            causes.append(error.cause)
        except ImportError as error:
            missing.append(str(error))
            logger.warning_once("Skipping an audio backend: %s", missing[-1])
    if causes:
        raise UnreadableAudioError(causes[-1])
    raise ImportError(f"No audio backend is installed: {'; '.join(missing)}")
