# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A model's fits, one for each set of the processor's options."""

import json
import threading
from collections.abc import Mapping
from copy import deepcopy
from typing import TYPE_CHECKING

from cachetools import LRUCache

from vllm.logger import init_logger

from ..loading.frame_fit import GPU_FILTERS
from .fit import FrameFit

if TYPE_CHECKING:
    from ..processing import BaseProcessingInfo

logger = init_logger(__name__)

_KEPT_FITS = 32
_USUAL_FRAMES = 16
_USUAL_SIZES = ((1080, 1920), (2160, 3840))


class ModelFits:
    """Asks the model once for each set of options, and not for each request."""

    def __init__(self, info: "BaseProcessingInfo") -> None:
        self._info = info
        self._fits: LRUCache[str, FrameFit | None] = LRUCache(_KEPT_FITS)
        self._lock = threading.Lock()

    def get(self, mm_kwargs: Mapping[str, object]) -> FrameFit | None:
        try:
            key = json.dumps(mm_kwargs, sort_keys=True)
        except (TypeError, ValueError):
            return self._info.get_video_frame_fit(mm_kwargs)
        with self._lock:
            if key in self._fits:
                return self._fits[key]
        # The fit may hold on to the options, and their owner may change them.
        fit = self._info.get_video_frame_fit(deepcopy(mm_kwargs))
        with self._lock:
            self._fits[key] = fit
        return fit

    def log_if_unused(self) -> None:
        """Say so if large clips keep their size under the server's own options."""
        if self._info.allowed_mm_limits.get("video", 0) == 0:
            return
        fit, mm_config = self.get({}), self._info.ctx.get_mm_config()
        if fit is None or all(fit.target(_USUAL_FRAMES, s) == s for s in _USUAL_SIZES):
            logger.info(
                "Video is not resized early for this model with these options. Frames "
                "are held at their full size until its processor resizes them."
            )
        elif fit.filter not in GPU_FILTERS and mm_config.use_gpu_video_backend():
            logger.info(
                "Video that NVDEC decodes is not resized early for this model, as "
                "the GPU does not have its %s filter.",
                fit.filter,
            )
