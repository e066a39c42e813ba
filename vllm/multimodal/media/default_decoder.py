# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Choose the video decoder where no option does."""

from collections.abc import Mapping
from typing import Any

from vllm.logger import init_logger

from ..video import VIDEO_LOADER_REGISTRY
from ..video_decoders.built_in import is_built_in_class

logger = init_logger(__name__)


def default_decoder(loader: str, options: Mapping[str, Any]) -> str | None:
    """The `backend` for a loader with these options, unless they or it have chosen."""
    is_chosen = "backend" in options or loader == "pynvvideocodec"
    is_plugin = not is_built_in_class(VIDEO_LOADER_REGISTRY.name2class.get(loader))
    # Only OpenCV has `frame_recovery`.
    return None if is_chosen or is_plugin or options.get("frame_recovery") else "pyav"


def with_default_decoder(loader: str, options: dict[str, Any]) -> dict[str, Any]:
    if (backend := default_decoder(loader, options)) is None:
        return options
    logger.info_once(
        "Decoding video with %s, on the CPU, as --media-io-kwargs names no backend. "
        "For the GPU, give the backend 'auto' and --mm-ipc-gpu-memory-gb auto.",
        backend,
    )
    return options | {"backend": backend}
