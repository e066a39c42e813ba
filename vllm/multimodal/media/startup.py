# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Find a media front end's faults before its first request does."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from vllm import envs
from vllm.transformers_utils.processor import get_video_processor_cls_name

from ..prepare.unchanged_frames import DROP_OPTIONS, FrameDropper
from ..video import get_video_loader_backend_for_processor
from .option_checks import (
    DefaultDecoder,
    check_media_io_kwargs,
    is_built_in_loader,
    video_decoder_name,
    video_loader_name,
)

if TYPE_CHECKING:
    from vllm.config import ModelConfig

    from ..processing import BaseProcessingInfo


class MediaStartup:
    """Constructing it checks the options, before the engine takes minutes to start."""

    def __init__(
        self,
        model_config: "ModelConfig",
        info: "BaseProcessingInfo",
        default: DefaultDecoder | None = None,
    ) -> None:
        mm_config = model_config.get_multimodal_config()
        kwargs = mm_config.media_io_kwargs
        takes_video = info.allowed_mm_limits.get("video", 0) > 0
        knows_video = "video" in info.supported_mm_limits
        models_loader = get_video_loader_backend_for_processor(
            get_video_processor_cls_name(model_config) if knows_video else None
        )
        check_media_io_kwargs(kwargs, models_loader, default)

        self.warm_ups: list[Callable[[], None]] = []
        options = kwargs.get("video", {})
        loader = video_loader_name(options, models_loader)
        backend = video_decoder_name(options, loader, default)
        is_ours = is_built_in_loader(loader) and envs.VLLM_MEDIA_CONNECTOR == "http"
        if takes_video and options.keys() & DROP_OPTIONS:
            FrameDropper.of(options, info.get_video_frame_fit({}) if is_ours else None)
        # OpenCV has no device and nothing to compile.
        if takes_video and is_ours and backend != "opencv":
            from .video_warmup import check_installed, warm_up

            check_installed(backend, options)
            self.warm_ups.append(partial(warm_up, backend, options))
        if mm_config.use_gpu_image_backend():
            from ..image_decoders import nvjpeg

            nvjpeg.require_gpu()
            self.warm_ups.append(nvjpeg.warm_up)

    def warm_up(self) -> None:
        """Call once the engine has measured the GPU's free memory."""
        for warm_up in self.warm_ups:
            warm_up()
