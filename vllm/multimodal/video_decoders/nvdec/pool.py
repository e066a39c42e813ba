# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A process's retained decoders: who may use one, and which stay alive."""

import threading
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from vllm.multimodal.loading.waits import FairQueue

# A clip may turn out to need no decoder, and the one ahead may be slow to index.
_MAX_SECONDS_IN_LINE = 1.0


@dataclass(eq=False)
class Slot:
    """Room for one decoder. Its borrower owns these fields."""

    stream: Any = None
    decoder: Any = None
    key: Hashable = None
    """The format that `decoder` was built for."""
    num_bytes: int = 0

    def clear(self) -> None:
        self.decoder, self.key, self.num_bytes = None, None, 0


class DecoderPool:
    def __init__(self, size: int, slot_bytes: int) -> None:
        self.size = size
        self.slot_bytes = slot_bytes
        """The GPU memory that the engine has set aside for each slot."""
        self._idle = [Slot() for _ in range(size)]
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

    def _take(self, key: Hashable, may_replace: bool) -> Slot | None:
        """Prefer a decoder for `key`, then no decoder, then the longest idle."""
        choices = [s for s in self._idle if s.key == key]
        choices += [s for s in self._idle if s.decoder is None]
        choices += self._idle if may_replace else []
        if not choices:
            return None
        self._idle.remove(choices[0])
        return choices[0]

    def borrow(self, key: Hashable) -> Slot:
        """Wait for a slot, first come first served."""
        with self._changed:
            self._queue.wait_turn(lambda: self._idle)
            slot = self._take(key, may_replace=True)
        self._end_turn()
        assert slot is not None
        return slot

    def borrow_spare(self, key: Hashable, may_replace: bool) -> Slot | None:
        """Take a slot only if no other clip is waiting for one."""
        with self._changed:
            return None if self._queue else self._take(key, may_replace)

    def give_back(self, slot: Slot) -> None:
        """Keep the slot's decoder, unless it is larger than was set aside."""
        if slot.num_bytes > self.slot_bytes:
            slot.clear()
        with self._changed:
            self._idle.append(slot)
            self._changed.notify_all()
