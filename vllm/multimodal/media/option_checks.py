# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Refuse at start the `--media-io-kwargs` that would be ignored or fail later."""

import difflib
from collections.abc import Callable, Collection, Mapping
from typing import Any

from vllm import envs
from vllm.logger import init_logger

from ..prepare.unchanged_frames import DROP_OPTIONS
from ..video import VIDEO_LOADER_REGISTRY
from ..video_decoders import _BACKEND_OPTION_DEFAULTS, resolve_video_backend_kwargs
from ..video_decoders.built_in import is_built_in_class
from .audio import AudioMediaIO
from .connector import MODALITY_IO_MAP
from .image import ImageMediaIO

logger = init_logger(__name__)

# The options that change each built-in loader's choice of frames.
SAMPLER_OPTIONS = {
    "opencv": {"num_frames", "fps"},
    "pynvvideocodec": {"num_frames", "fps"},
    "nemotron_vl": {"num_frames", "fps"},
    "qwen3_vl": {"fps", "min_frames", "max_frames"},
    "qwen2_vl": {"fps", "min_frames", "max_frames", "temporal_patch_size"},
    "embedding_gemma2": {"fps", "max_frames", "overflow_strategy"},
    "opencv_dynamic": {"fps", "max_duration"},
    "glm46v": {"temporal_patch_size"},
    "glm5next": {"fps", "max_frames", "temporal_patch_size"},
    "glmga": {"fps", "max_frames"},
    "molmo2": {"num_frames", "frame_sample_mode", "max_fps", "sampling_fps"},
    "clef_omni": {"fps"},
}
ANY_SAMPLERS_OPTIONS = set[str]().union(*SAMPLER_OPTIONS.values())
_VIDEO_OPTIONS = {
    *("video_backend", "backend", "frame_recovery", "video_processor", "processor"),
    # These describe a video that is sent as a list of JPEGs.
    *("frames_indices", "total_num_frames", "duration", "do_sample_frames"),
    *(name for options in _BACKEND_OPTION_DEFAULTS.values() for name in options),
    *ANY_SAMPLERS_OPTIONS,
    *DROP_OPTIONS,
}
_IMAGE_OPTIONS = {
    *("image_mode", "image_backend", "rgba_background_color", "max_filesize_mb")
}
_AUDIO_OPTIONS = {"audio_backend", "max_filesize_mb"}


def require_known(name: object, known: Collection[str], what: str) -> None:
    if isinstance(name, str) and name in known:
        return
    nearest = difflib.get_close_matches(str(name), known, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    raise ValueError(
        f"Unknown {what} {name!r}.{hint} Choose from: {', '.join(sorted(known))}."
    )


def _check_loader(name: str) -> None:
    if name in _BACKEND_OPTION_DEFAULTS.keys() - VIDEO_LOADER_REGISTRY.name2class:
        raise ValueError(
            f"{name!r} is a decoder, but video_backend and VLLM_VIDEO_LOADER_BACKEND "
            f'name a frame sampler. Use {{"video": {{"backend": "{name}"}}}}.'
        )
    require_known(name, VIDEO_LOADER_REGISTRY.name2class, "video_backend")


def is_built_in_loader(name: str) -> bool:
    return is_built_in_class(VIDEO_LOADER_REGISTRY.name2class.get(name))


def video_loader_name(options: Mapping[str, Any], models_loader: str | None) -> str:
    return options.get("video_backend", models_loader) or envs.VLLM_VIDEO_LOADER_BACKEND


DefaultDecoder = Callable[[str, Mapping[str, Any]], str | None]
"""The `backend` that a loader with these options is given, if any."""


def video_decoder_name(
    options: Mapping[str, Any], loader: str, default: DefaultDecoder | None = None
) -> str:
    if default and (name := default(loader, options)):
        return name
    return loader if loader == "pynvvideocodec" else options.get("backend", "opencv")


def _check_video(
    options: dict[str, Any], models_loader: str | None, default: DefaultDecoder | None
) -> None:
    loader = video_loader_name(options, models_loader)
    _check_loader(loader)
    if not is_built_in_loader(loader):
        return
    for name in options:
        require_known(name, _VIDEO_OPTIONS, "video option")
    backend = video_decoder_name(options, loader, default)
    require_known(backend, _BACKEND_OPTION_DEFAULTS, "video backend")
    resolve_video_backend_kwargs(backend, options)
    if options.get("frame_recovery") and backend != "opencv":
        raise ValueError(f"frame_recovery is not supported by the {backend!r} backend")

    used = SAMPLER_OPTIONS.get(loader, ANY_SAMPLERS_OPTIONS)
    if ignored := options.keys() & (ANY_SAMPLERS_OPTIONS - used):
        logger.warning(
            "This model's frame sampler (%s) ignores %s in --media-io-kwargs. "
            "It reads: %s.",
            loader,
            ", ".join(sorted(ignored)),
            ", ".join(sorted(used)),
        )


def check_media_io_kwargs(
    kwargs: Mapping[str, dict[str, Any]],
    models_loader: str | None,
    default: DefaultDecoder | None = None,
) -> None:
    """`models_loader` is the video loader that the model's processor asks for."""
    if envs.VLLM_MEDIA_CONNECTOR != "http":
        return  # A plugin's connector reads these in its own way.
    try:
        for modality in kwargs:
            require_known(modality, MODALITY_IO_MAP, "modality")
        _check_video(kwargs.get("video", {}), models_loader, default)
        for name in kwargs.get("image", {}):
            require_known(name, _IMAGE_OPTIONS, "image option")
        for name in kwargs.get("audio", {}):
            require_known(name, _AUDIO_OPTIONS, "audio option")
        ImageMediaIO(**kwargs.get("image", {}))
        AudioMediaIO(**kwargs.get("audio", {}))
    except ValueError as error:
        raise ValueError(f"Invalid --media-io-kwargs: {error}") from None
