# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Find a media front end's faults before its first request does."""

from typing import TYPE_CHECKING, Any

from vllm import envs
from vllm.transformers_utils.processor import get_video_processor_cls_name

from ..video import get_video_loader_backend_for_processor
from .option_checks import check_media_io_kwargs, is_built_in_loader, video_loader_name

if TYPE_CHECKING:
    from vllm.config import ModelConfig

    from ..processing import BaseProcessingInfo


class MediaStartup:
    """Constructing it checks the options, before the engine takes minutes to start."""

    def __init__(self, model_config: "ModelConfig", info: "BaseProcessingInfo") -> None:
        kwargs = model_config.get_multimodal_config().media_io_kwargs
        takes_video = info.allowed_mm_limits.get("video", 0) > 0
        knows_video = "video" in info.supported_mm_limits
        models_loader = get_video_loader_backend_for_processor(
            get_video_processor_cls_name(model_config) if knows_video else None
        )
        check_media_io_kwargs(kwargs, models_loader)

        self._options: dict[str, Any] = kwargs.get("video", {})
        self._backend: str | None = None
        loader = video_loader_name(self._options, models_loader)
        is_ours = is_built_in_loader(loader) and envs.VLLM_MEDIA_CONNECTOR == "http"
        if takes_video and is_ours:
            from ..video_decoders.warmup import check_installed

            backend = self._options.get("backend", "opencv")
            self._backend = loader if loader == "pynvvideocodec" else backend
            check_installed(self._backend, self._options)

    def warm_up(self) -> None:
        """Call once the engine has measured the GPU's free memory."""
        # The default has no device and nothing to compile.
        if self._backend not in (None, "opencv"):
            from ..video_decoders.warmup import warm_up

            warm_up(str(self._backend), self._options)
