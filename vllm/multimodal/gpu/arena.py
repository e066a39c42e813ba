# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""GPU memory in which a front end leaves clips for the engine's encoder.

It is one allocation, so that the engine maps it once: opening and closing a CUDA
IPC handle for each clip would stall both processes.
"""

import math
import threading
import time
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, cast

import torch
from torch.utils.dlpack import from_dlpack, to_dlpack

from vllm.logger import init_logger
from vllm.utils.math_utils import round_up

from ..loading.metrics import media_metrics
from .streams import on_own_stream

if TYPE_CHECKING:
    from ..inputs import MultiModalFieldElem, MultiModalKwargsItem

logger = init_logger(__name__)

_ALIGNMENT = 512
_SWEEP_SECONDS = 5
_arenas: "weakref.WeakSet[FrameArena]" = weakref.WeakSet()


def leased_view(
    memory: torch.Tensor,
    offset: int,
    shape: tuple[int, ...],
    release: Callable[[], object],
) -> torch.Tensor:
    """Part of `memory`. `release` is called when the last view of the part has gone."""
    # DLPack gives the part a storage of its own, whose end can be watched.
    part = from_dlpack(to_dlpack(memory[offset : offset + math.prod(shape)]))
    weakref.finalize(part.untyped_storage(), release).atexit = False
    return part.view(shape)


def offset_in(memory: torch.Tensor | None, tensor: object) -> int | None:
    """Where in `memory` the tensor begins, if it does."""
    if memory is None or not isinstance(tensor, torch.Tensor):
        return None
    offset = tensor.data_ptr() - memory.data_ptr()
    is_inside = tensor.device == memory.device and 0 <= offset < memory.nbytes
    return offset if is_inside else None


def move_to_host(elem: "MultiModalFieldElem") -> None:
    """End its lease, but keep its data: it may have to be encoded or sent again."""
    tensor = cast(torch.Tensor, elem.data)
    if tensor.is_cpu:
        elem.data = tensor.clone()
        return
    try:
        with on_own_stream(tensor.device):
            copy = tensor.to("cpu", non_blocking=True)
    except RuntimeError:
        logger.exception("A clip keeps its GPU lease until its request ends.")
    else:
        elem.data = copy


class FrameArena:
    def __init__(self, num_bytes: int) -> None:
        self.memory: torch.Tensor | None = None
        self.has_reader = False
        """Whether a live engine process can take tensors from it."""
        self.holders = weakref.WeakValueDictionary[int, "MultiModalFieldElem"]()
        """By offset, what a request in this process refers to each lease through."""
        self.on_idle_leases: Callable[[], object] | None = None
        """Called when the arena is idle, but still has leases."""
        self._retired = weakref.WeakValueDictionary[int, "MultiModalFieldElem"]()
        self._leases: dict[int, int] = {}
        self._was_used = False
        self._lock = threading.Lock()
        self._used_gauge = media_metrics().pool_used.labels("resident")
        self.resize(num_bytes)
        _arenas.add(self)

    def resize(self, num_bytes: int) -> None:
        """Only before anything has been allocated."""
        assert self.memory is None
        self.num_bytes = num_bytes
        media_metrics().pool_size.labels("resident").set(num_bytes)

    @property
    def leased_bytes(self) -> int:
        return sum(self._leases.copy().values())

    def allocate(
        self, shape: tuple[int, ...], device: torch.device
    ) -> torch.Tensor | None:
        """Room for bytes of this shape. It never waits: the host is the way round."""
        if not self.has_reader or math.prod(shape) > self.num_bytes:
            return None
        room = self._first_fit(shape, device)
        while room is None and self._vacate_retired():
            room = self._first_fit(shape, device)
        return room

    def _first_fit(
        self, shape: tuple[int, ...], device: torch.device
    ) -> torch.Tensor | None:
        size = round_up(math.prod(shape), _ALIGNMENT)
        with self._lock:
            offset = 0
            for start, length in sorted(self._leases.copy().items()):
                if start - offset >= size:
                    break
                offset = start + length
            if offset + size > self.num_bytes:
                return None
            if self.memory is None:
                try:
                    self.memory = torch.empty(
                        self.num_bytes, dtype=torch.uint8, device=device
                    )
                except torch.OutOfMemoryError:
                    logger.warning_once("The GPU has no room for the frame arena.")
                    return None
                threading.Thread(
                    target=_keep_sweeping, args=(weakref.ref(self),), daemon=True
                ).start()
            if self.memory.device != device:
                return None
            self._leases[offset], self._was_used = size, True
        self._used_gauge.inc(size)
        return leased_view(self.memory, offset, shape, lambda: self._release(offset))

    def _take_holder(self, tensor: torch.Tensor) -> "MultiModalFieldElem | None":
        offset = self.offset_of(tensor)
        elem = None if offset is None else self.holders.pop(offset, None)
        return elem if elem is not None and elem.data is tensor else None

    def retire(self, tensor: torch.Tensor) -> None:
        """The engine is done with it, but its request here lives on.

        It moves to the host once its room is wanted. Most requests end before that.
        """
        if (elem := self._take_holder(tensor)) is not None:
            self._retired[id(elem)] = elem

    def _vacate_retired(self) -> bool:
        """The latest, whose request has the longest to go. False if there is none."""
        try:
            _, elem = self._retired.popitem()
        except KeyError:
            return False
        if self.offset_of(elem.data) is not None:
            move_to_host(elem)
        return True

    def _release(self, offset: int) -> None:
        # No lock: the garbage collector may call this from inside `allocate`.
        self._used_gauge.dec(self._leases.pop(offset))

    def offset_of(self, tensor: object) -> int | None:
        return offset_in(self.memory, tensor)

    def sweep(self) -> None:
        """End what leases it can, if none was granted since the last call."""
        was_used, self._was_used = self._was_used, False
        if was_used:
            return
        while self._vacate_retired():
            pass
        if self._leases and self.on_idle_leases is not None:
            self.on_idle_leases()


def _keep_sweeping(reference: "weakref.ref[FrameArena]") -> None:
    while True:
        time.sleep(_SWEEP_SECONDS)
        if (arena := reference()) is None:
            return
        arena.sweep()
        del arena


def is_leased(tensor: torch.Tensor) -> bool:
    return any(arena.offset_of(tensor) is not None for arena in _arenas)


def track_leases(item: "MultiModalKwargsItem") -> bool:
    """Whether `item` lies in an arena, which can then move it out of there.

    Such an item must stay out of every cache, as a cache would never let it go.
    """
    is_inside = False
    for arena in _arenas:
        for elem in item.values():
            if (offset := arena.offset_of(elem.data)) is not None:
                arena.holders[offset], is_inside = elem, True
    return is_inside
