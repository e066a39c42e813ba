# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Keep the indexes of large files, so that all their time ranges share one."""

import threading
from collections.abc import Callable, Hashable
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from cachetools import LRUCache

from vllm.utils.mem_constants import MiB_bytes

_Index = TypeVar("_Index")
_MAX_BYTES = 128 * MiB_bytes


class IndexCache:
    """Requests that come together for one file wait for the first's index."""

    def __init__(self) -> None:
        self._entries: LRUCache[Hashable, tuple[Any, int]] = LRUCache(
            _MAX_BYTES, lambda entry: entry[1]
        )
        self._building: WeakValueDictionary[Hashable, Any] = WeakValueDictionary()
        self._lock = threading.Lock()

    def get(self, key: Hashable, build: Callable[[], tuple[_Index, int]]) -> _Index:
        """`build` gives the index and its bytes."""
        with self._lock:
            building = self._building.setdefault(key, threading.Lock())
        with building:
            with self._lock:
                if key in self._entries:
                    return self._entries[key][0]
            index, size = build()
            with self._lock:
                if size <= _MAX_BYTES:
                    self._entries[key] = index, size
            return index
