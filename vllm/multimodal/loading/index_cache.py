# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Keep the indexes of large files, so that all their time ranges share one."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from vllm.utils.mem_constants import MiB_bytes

_Index = TypeVar("_Index")
_USUAL_BYTES = 128 * MiB_bytes
# The longer a recording, the more ranges it has and the more its index costs.
_LARGEST_INDEXES = 4


class IndexCache:
    """Requests that come together for one file wait for the first's index.

    It has room for several indexes as large as its largest, so none is too large.
    """

    def __init__(self) -> None:
        self._entries: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()
        self._bytes = 0
        self._building: WeakValueDictionary[Hashable, Any] = WeakValueDictionary()
        self._lock = threading.Lock()

    def get(self, key: Hashable, build: Callable[[], tuple[_Index, int]]) -> _Index:
        """`build` gives the index and its bytes."""
        with self._lock:
            building = self._building.setdefault(key, threading.Lock())
        with building:
            with self._lock:
                if key in self._entries:
                    self._entries.move_to_end(key)
                    return self._entries[key][0]
            index, size = build()
            with self._lock:
                self._entries[key] = index, size
                self._bytes += size
                while self._is_too_full():
                    self._bytes -= self._entries.popitem(last=False)[1][1]
            return index

    def _is_too_full(self) -> bool:
        return self._bytes > _USUAL_BYTES and all(
            self._bytes > _LARGEST_INDEXES * size for _, size in self._entries.values()
        )
