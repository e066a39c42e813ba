# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Load and try the configured decoder before the server reports itself healthy."""

import importlib.util
import io
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import av
import numpy as np
import torch

from vllm.logger import init_logger
from vllm.platforms import current_platform

from ..gpu import cuvid
from ..gpu.device import decode_device
from ..loading.context import current_context, using
from ..loading.fallbacks import FallbackReason
from ..loading.frame_fit import FrameLoad
from ..prepare.fit import FrameFit
from ..video import VideoBackend
from ..video_decoders import (
    _BACKEND_OPTION_DEFAULTS,
    VideoTargetMetadata,
    decode_video,
    resolve_video_backend_kwargs,
)
from ..video_decoders.result import DecodedVideo

logger = init_logger(__name__)

_PACKAGES = {
    "pynvvideocodec": "PyNvVideoCodec",
    "torchcodec": "torchcodec",
    "deepstream": "nvidia.deepstream_videodecode",
}
_CAPABILITY = (
    "It needs the driver's video libraries, such as libnvcuvid.so.1. In a "
    "container, NVIDIA_DRIVER_CAPABILITIES must include 'video'."
)
_FRAMES = 16


def _needs_gpu(backend: str, options: Mapping[str, Any]) -> bool:
    if backend == "torchcodec":
        return str(options.get("device")).startswith("cuda")
    return backend == "nvdec" or backend in _PACKAGES


def check_installed(backend: str, options: Mapping[str, Any]) -> None:
    """What can be known before the engine starts, when CUDA must not be touched."""
    if _needs_gpu(backend, options) and not current_platform.is_cuda():
        raise ValueError(
            f"The video backend {backend!r} needs an NVIDIA GPU, and none is "
            "visible. 'auto' uses the CPU where there is none."
        )
    if package := _PACKAGES.get(backend):
        try:
            is_installed = importlib.util.find_spec(package) is not None
        except ModuleNotFoundError:
            is_installed = False
        if not is_installed:
            raise ValueError(f"The video backend {backend!r} needs {package}.")


def _clip(codec: str, pix_fmt: str, transfer: str = "bt709") -> bytes:
    """It has many keyframes, so that each idle slot takes one and gets a decoder."""
    file = io.BytesIO()
    with av.open(file, "w", "mp4") as container:
        options = {"g": "2", "preset": "ultrafast", "color_trc": transfer}
        if codec == "libx265":
            options["x265-params"] = "log-level=none:pools=none:open-gop=0"
        stream: Any = container.add_stream(codec, 25, options)
        context = stream.codec_context
        context.width, context.height, context.pix_fmt = 320, 256, pix_fmt
        for level in range(2 * _FRAMES):
            picture = np.full((256, 320, 3), 8 * level, np.uint8)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture)))
        container.mux(stream.encode(None))
    return file.getvalue()


def _decode(
    clip: bytes, backend: str, options: dict[str, Any], frames: int = 1
) -> DecodedVideo:
    """Decode `clip`, resizing it so that every kernel is compiled."""
    load = FrameLoad(FrameFit(lambda *_: (128, 160), "bicubic"))
    target = VideoTargetMetadata(num_frames=frames, fps=-1, max_duration=300)
    kwargs = resolve_video_backend_kwargs(backend, options)
    with using(replace(current_context(), frame_load=load)):
        return decode_video(
            backend, VideoBackend, clip, target, *kwargs, frame_recovery=False
        )


def _has_mps(device: torch.device) -> bool | None:
    value = cuvid.device_attribute(cuvid.MPS_ENABLED, device.index)
    return None if value is None else bool(value)


def warm_up(backend: str, options: Mapping[str, Any], advises_mps: bool = True) -> None:
    """Raises `ValueError` if the backend that was asked for cannot work here."""
    if not {"libx264", "libx265"} <= av.codecs_available:
        logger.warning("Not warming up the video decoder: PyAV cannot encode a clip.")
        return
    known = _BACKEND_OPTION_DEFAULTS[backend]
    options = {n: v for n, v in options.items() if n in known and n != "fallback"}
    needs_gpu = _needs_gpu(backend, options)
    hint = f" {_CAPABILITY}" if needs_gpu else ""
    try:
        video = _decode(_clip("libx264", "yuv420p"), backend, options)
    except (ImportError, OSError, RuntimeError) as error:
        raise ValueError(
            f"The video backend {backend!r} cannot load: {error}.{hint}"
        ) from error
    reason = video.fell_back.reason if video.fell_back else None
    if needs_gpu and reason is FallbackReason.MEMORY:
        raise ValueError(f"The GPU has no memory left for the backend {backend!r}.")
    # A refusal for size comes from the operator's own settings, and is logged.
    if needs_gpu and reason not in (None, FallbackReason.SIZE):
        raise ValueError(f"NVDEC refused a test clip ({video.fell_back}).{hint}")
    if not needs_gpu and video.backend != "nvdec":
        return

    if advises_mps and _has_mps(decode_device()) is False:
        logger.warning(
            "Decoding video on the GPU without CUDA MPS: the decoders and the engine "
            "will take turns on it. Start `nvidia-cuda-mps-control -d` first."
        )
    if backend == "deepstream":
        return  # It compiles nothing, and rebuilds its decoders for each format.
    for transfer in ("bt709", "arib-std-b67"):
        _decode(_clip("libx265", "yuv420p10le", transfer), backend, options)
    for codec in ("libx265", "libx264"):
        _decode(_clip(codec, "yuv420p"), backend, options, _FRAMES)
