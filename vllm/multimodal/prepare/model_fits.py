# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A model's fits, one for each set of the processor's options."""

import json
import threading
from collections.abc import Mapping
from copy import deepcopy
from typing import TYPE_CHECKING

from cachetools import LRUCache

from .fit import FrameFit

if TYPE_CHECKING:
    from ..processing import BaseProcessingInfo

_KEPT_FITS = 32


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
