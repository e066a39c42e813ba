# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A process's retained decoders: who may use one, and which stay alive."""

import threading
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from vllm.multimodal.loading.waits import FairQueue

from .capacity import Capacity
from .trial import Trials

# A clip may turn out to need no decoder, and the one ahead may be slow to index.
_MAX_SECONDS_IN_LINE = 1.0


@dataclass(eq=False)
class Slot:
    """The right to run one decoder. Its borrower owns these fields."""

    stream: Any = None
    decoder: Any = None
    key: Hashable = None
    """What `decoder` was built for: a `Capacity`, or else one exact format."""
    num_bytes: int = 0

    def clear(self) -> None:
        self.decoder, self.key, self.num_bytes = None, None, 0


def serves(key: Hashable, need: Hashable) -> bool:
    """Whether a decoder that was built for `key` can take a stream with this `need`."""
    if isinstance(key, Capacity) and isinstance(need, Capacity):
        return key.covers(need)
    return key == need


class DecoderPool:
    """Decoders live in the memory of `size` slots, and run in at most `most`.

    More than `size` run at once if they are small, or if their memory is leased.
    Idle ones may also fill `spare_bytes()`, up to as much again. Whoever makes that
    smaller calls `trim` before using the memory.
    """

    def __init__(
        self,
        size: int,
        slot_bytes: int,
        most: int | None = None,
        spare_bytes: Callable[[], int] = int,
    ) -> None:
        self.size = size
        self.slot_bytes = slot_bytes
        """The GPU memory that the engine has set aside for each slot."""
        self.trials = defaultdict[str, Trials](Trials)
        """By the library that drives the decoders."""
        self._spare_bytes = spare_bytes
        self._idle = [Slot() for _ in range(most or size)]
        self._kept: list[Slot] = []
        """The decoders that are not running, the longest idle first."""
        self._evicted: list[Slot] = []
        """Those that have lost their place. Their memory is free once they are gone."""
        self._destroying = threading.Lock()
        self._charged: dict[Slot, int] = {}
        """The bytes that each borrowed slot's decoder takes of the slots' memory."""
        self._changed = threading.Condition()
        self._queue = FairQueue(self._changed, "gpu_decoder")
        self._line_moved = threading.Condition()
        self._line = FairQueue(self._line_moved, "gpu_decoder")
        self._next_up: set[int] = set()
        """The threads that have had their turn in the line, but no slot yet."""

    @contextmanager
    def in_line(self) -> Iterator[None]:
        """Prepare a clip in this block, once few others are ahead of it.

        If a burst of clips shared a busy core, none would reach the GPU until all
        had been indexed. The turn ends when this thread gets a slot.
        """
        limit = max(1, self.size // 2)
        with self._line_moved:
            self._line.wait_turn(
                lambda: len(self._next_up) < limit, _MAX_SECONDS_IN_LINE
            )
            self._next_up.add(threading.get_ident())
        try:
            yield
        finally:
            self._end_turn()

    def _end_turn(self) -> None:
        with self._line_moved:
            if threading.get_ident() in self._next_up:
                self._next_up.remove(threading.get_ident())
                self._line_moved.notify_all()

    def _bytes_of(self, kept: Slot) -> int:
        return kept.num_bytes or self.slot_bytes

    @property
    def _free_bytes(self) -> int:
        """The slots' memory that no running decoder takes."""
        return self.size * self.slot_bytes - sum(self._charged.values())

    @property
    def has_spare_slot(self) -> bool:
        return bool(self._idle) and not self._queue

    def _new_bytes(self, num_bytes: int | None) -> int:
        # What a decoder takes beyond a slot's bytes, its clip leases.
        return min(num_bytes or self.slot_bytes, self.slot_bytes)

    def _kept_for(self, need: Hashable, room: int) -> Slot | None:
        """The smallest idle decoder that serves, if it takes no more than `room`."""
        serving = [kept for kept in self._kept if serves(kept.key, need)]
        found = min(reversed(serving), key=self._bytes_of, default=None)
        return found if found and self._bytes_of(found) <= room else None

    def _can_run(self, need: Hashable, num_bytes: int | None, leased: int = 0) -> bool:
        room = self._free_bytes + leased
        fits = self._new_bytes(num_bytes) <= room or self._kept_for(need, room)
        return bool(self._idle and fits)

    def _surplus(self, more: int) -> int:
        """How many kept decoders must go, for the rest and `more` bytes to fit."""
        own = self.size * self.slot_bytes
        sizes = [self._bytes_of(kept) for kept in self._kept]
        excess = sum(self._charged.values()) + sum(sizes) + more - own
        if excess > 0:
            excess -= min(own, self._spare_bytes())
        count = 0
        while excess > 0 and count < len(sizes):
            excess, count = excess - sizes[count], count + 1
        return count

    def _evict(self, count: int) -> None:
        """The longest idle. `trim` destroys them, as that is too slow for the lock."""
        self._evicted += self._kept[:count]
        del self._kept[:count]

    def trim(self, is_building: bool = False) -> None:
        """Destroy the kept decoders for which no memory is spare any more.

        Before building one, wait also for those that another thread is destroying.
        """
        with self._changed:
            self._evict(self._surplus(0))
            must_wait = is_building or bool(self._evicted)
        if must_wait:
            with self._destroying:
                while self._evicted:
                    self._evicted.pop()

    def _take(
        self,
        need: Hashable,
        num_bytes: int | None,
        may_replace: bool,
        leased: int = 0,
    ) -> Slot | None:
        """A slot with the smallest decoder that serves, or else with room to build one.

        With `may_replace`, the longest idle are evicted to make room.
        """
        if found := self._kept_for(need, self._free_bytes + leased):
            self._kept.remove(found)
            charge = max(0, self._bytes_of(found) - leased)
        else:
            # One that is built in leased memory needs a place too, once it is idle.
            if not may_replace and self._surplus(self._new_bytes(num_bytes)):
                return None
            charge = max(0, self._new_bytes(num_bytes) - leased)
            self._evict(self._surplus(charge))
        # The latest, as torch keeps freed memory apart for each stream that is used.
        slot = self._idle.pop()
        if found:
            slot.decoder, slot.key = found.decoder, found.key
            slot.num_bytes = found.num_bytes
        self._charged[slot] = charge
        return slot

    def borrow(self, key: Hashable, num_bytes: int | None = None) -> Slot:
        """Wait for a slot, first come first served.

        If it comes without a decoder, `trim` leaves room for one of `num_bytes`.
        """
        with self._changed:
            self._queue.wait_turn(lambda: self._can_run(key, num_bytes))
            slot = self._take(key, num_bytes, True)
        self._end_turn()
        assert slot is not None
        return slot

    def borrow_spare(
        self,
        key: Hashable,
        may_replace: bool,
        num_bytes: int | None = None,
        leased: int = 0,
    ) -> Slot | None:
        """Take a slot only if no other clip is waiting for one.

        The caller holds `leased` bytes of other memory for the decoder.
        """
        with self._changed:
            if self._queue or not self._can_run(key, num_bytes, leased):
                return None
            return self._take(key, num_bytes, may_replace, leased)

    def give_back(self, slot: Slot) -> None:
        """Keep the slot's decoder, unless it is larger than was set aside."""
        if slot.num_bytes > self.slot_bytes:
            slot.clear()
        with self._changed:
            if slot.decoder is not None:
                self._kept.append(replace(slot, stream=None))
            slot.clear()
            self._charged.pop(slot, None)
            self._idle.append(slot)
            self._changed.notify_all()
