# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A sender cache that believes the engine has an item only once it was sent.

Rendering happens before a request is validated and admitted, and its client may
leave in between. So rendering alone says nothing of what the engine holds.
"""

import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING

from vllm.utils.cache import LRUCache
from vllm.utils.mem_constants import GiB_bytes

from .base import (
    MultiModalCache,
    MultiModalProcessorCacheInItem,
    MultiModalProcessorCacheOutItem,
)
from .lru import LruKeyReplicatedSenderCache

if TYPE_CHECKING:
    from vllm.config import ModelConfig

    from ..inputs import MultiModalFeatureSpec, MultiModalKwargsItem


class ConfirmedSenderCache(LruKeyReplicatedSenderCache):
    """Keeps each item's data, and hands it out again, until `confirm_sent`."""

    def __init__(self, model_config: "ModelConfig") -> None:
        super().__init__(model_config)
        self._unsent: dict[str, MultiModalKwargsItem] = {}
        capacity = model_config.get_multimodal_config().mm_processor_cache_gb
        # Sizes, updated in the very order of the engine's cache, so it evicts alike.
        self._sent = LRUCache[str, int](capacity * GiB_bytes, getsizeof=lambda n: n)
        # Rendering and sending are on different threads.
        self._lock = threading.RLock()

    def is_cached_item(self, mm_hash: str) -> bool:
        with self._lock:
            is_held = mm_hash in self._unsent or mm_hash in self._sent
            return is_held and super().is_cached_item(mm_hash)

    def get_cached_item(self, mm_hash: str) -> MultiModalProcessorCacheInItem:
        with self._lock:
            item, entry = self._unsent.get(mm_hash), self._cache.peek(mm_hash)
        return None if item is None or entry is None else (item, entry.prompt_updates)

    def get_and_update_item(
        self, mm_item: MultiModalProcessorCacheInItem, mm_hash: str
    ) -> MultiModalProcessorCacheOutItem:
        with self._lock:
            if mm_item is not None and not self.is_cached_item(mm_hash):
                self._cache.pop(mm_hash, None)
            item, updates = super().get_and_update_item(mm_item, mm_hash)
            if item is None:
                return self._unsent.get(mm_hash), updates
            self._unsent[mm_hash] = item
            self._unsent = {h: i for h, i in self._unsent.items() if h in self._cache}
            return item, updates

    def confirm_sent(self, features: Sequence["MultiModalFeatureSpec"]) -> None:
        """Call for each request, just before it goes to the engine."""
        items = [
            (feature.mm_hash or feature.identifier, feature.data)
            for feature in features
            if not feature.skip_mm_cache
        ]
        with self._lock:
            for mm_hash, _ in items:
                self._sent.touch(mm_hash)
            for mm_hash, item in items:
                if item is None:
                    self._sent.get(mm_hash)
                    continue
                if self._unsent.get(mm_hash) is item:
                    del self._unsent[mm_hash]
                self._sent.pop(mm_hash, None)
                self._sent.put_if_fits(mm_hash, MultiModalCache.get_item_size(item))

    def invalidate(self, mm_hash: str) -> None:
        with self._lock:
            super().invalidate(mm_hash)
            self._unsent.pop(mm_hash, None)

    def clear_cache(self) -> None:
        with self._lock:
            super().clear_cache()
            self._unsent.clear()
            self._sent.clear()
