# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Choose the decoders where no option does."""

from collections.abc import Mapping
from typing import Any

from PIL import Image

from ..loading.context import current_context
from ..video import VIDEO_LOADER_REGISTRY
from ..video_decoders.built_in import is_built_in_class

# Pillow decodes a smaller JPEG in less time than the way to the GPU takes.
_LEAST_GPU_PIXELS = 500_000


def default_decoder(loader: str, options: Mapping[str, Any]) -> str | None:
    """The `backend` for a loader with these options, unless they or it have chosen."""
    is_chosen = "backend" in options or loader == "pynvvideocodec"
    is_plugin = not is_built_in_class(VIDEO_LOADER_REGISTRY.name2class.get(loader))
    # Only OpenCV has `frame_recovery`.
    return None if is_chosen or is_plugin or options.get("frame_recovery") else "pyav"


def with_default_decoder(loader: str, options: dict[str, Any]) -> dict[str, Any]:
    if (backend := default_decoder(loader, options)) is None:
        return options
    on_gpu = "video" in current_context().get_gpu_defaults()
    return options | {"backend": "auto" if on_gpu else backend}


def is_for_default_gpu(header: Image.Image) -> bool:
    """Whether an image for which no backend is named should go to nvJPEG."""
    is_large = header.width * header.height >= _LEAST_GPU_PIXELS
    is_jpeg = header.format in ("JPEG", "MPO")
    return is_jpeg and is_large and "image" in current_context().get_gpu_defaults()
