# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Decode a repeated clip or track once: look it up by its bytes, before decoding.

An entry holds the decoded media itself, so a later eviction cannot take anything from
a request that has found it.
"""

import copy
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, TypeVar, cast

import torch
from cachetools import LRUCache

from vllm import envs
from vllm.config.multimodal import MMHasherAlgorithm, MultiModalConfig
from vllm.utils.mem_constants import MiB_bytes

from .context import current_context, using
from .stages import note_backend
from .waits import wait_until

# An array, and its metadata or its sample rate.
_Media = TypeVar("_Media", bound=tuple[Any, Any])


def _size(media: tuple[Any, Any]) -> int:
    array, details = media
    values = details.values() if isinstance(details, dict) else ()
    return array.nbytes + sum(len(v) for v in values if isinstance(v, bytes))


def _copy(media: tuple[Any, Any], shares_array: bool) -> tuple[Any, Any]:
    array, details = media
    if not shares_array:
        array = array.clone() if isinstance(array, torch.Tensor) else array.copy()
    else:
        # Frames that carry their patches are kept without them.
        array = getattr(array, "plain", array)
    return array, copy.deepcopy(details)


@dataclass
class _Flight:
    is_over: bool = False
    media: tuple[Any, Any] | None = None
    followers: int = 0


class DecodedMediaCache:
    def __init__(self, max_bytes: int, algorithm: MMHasherAlgorithm) -> None:
        self.algorithm = algorithm
        self._entries: LRUCache[str, tuple[Any, Any]] = LRUCache(max_bytes, _size)
        self._flights: dict[str, _Flight] = {}
        self._changed = threading.Condition()

    @classmethod
    def of(cls, config: MultiModalConfig) -> "DecodedMediaCache":
        mib = min(envs.VLLM_MEDIA_DECODED_CACHE_MB, config.mm_processor_cache_gb * 1024)
        return cls(int(mib * MiB_bytes), config.mm_hasher_algorithm)

    @property
    def max_bytes(self) -> int:
        return int(self._entries.maxsize)

    def clear(self) -> None:
        with self._changed:
            self._entries.clear()

    def _find(self, key: str) -> tuple[Any, Any] | None:
        """The media, or None once it is this caller's turn to decode it."""
        with self._changed:
            while (media := self._entries.get(key)) is None:
                flight = self._flights.get(key)
                if flight is None:
                    self._flights[key] = _Flight()
                    return None
                flight.followers += 1
                is_over = lambda flight=flight: flight.is_over  # noqa: E731
                wait_until(self._changed, is_over, "same_media", has_deadline=False)
                # A failure may have been the other request's own, so try again.
                if flight.media is not None:
                    return flight.media
            return media

    def get(self, key: str, load: Callable[[], _Media], shares_array: bool) -> _Media:
        if (found := self._find(key)) is not None:
            note_backend("cache")
            return cast(_Media, _copy(found, shares_array))
        flight = self._flights[key]
        try:
            media = load()
            is_on_host = not isinstance(media[0], torch.Tensor) or media[0].is_cpu
            fits = _size(media) <= self.max_bytes
            if is_on_host and (fits or flight.followers):
                flight.media = _copy(media, shares_array)
            return media
        finally:
            with self._changed:
                if flight.media is not None and fits:
                    self._entries[key] = flight.media
                flight.is_over = True
                del self._flights[key]
                self._changed.notify_all()


@contextmanager
def reusing_decoded_media(
    cache: DecodedMediaCache | None, scope: object
) -> Iterator[None]:
    """Media fetched in this context is shared with requests of an equal `scope`."""
    with using(replace(current_context(), repeats=cache, scope=scope)):
        yield
