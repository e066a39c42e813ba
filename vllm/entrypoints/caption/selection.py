# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Choose some of the clips: a job array's share, or a few to try."""

import hashlib
import heapq
import random
from collections.abc import Iterable, Iterator
from typing import Generic, TypeVar

from .identity import without_credentials
from .job import Clip

_Item = TypeVar("_Item")


def _lot(name: str, salt: str) -> int:
    """It depends on nothing but the name, so lists may grow or be reordered."""
    text = f"{salt} {without_credentials(name)}".encode(errors="replace")
    return int.from_bytes(hashlib.blake2s(text, digest_size=8).digest())


def in_shard(clips: Iterable[Clip], number: int, count: int) -> Iterator[Clip]:
    """A recording's ranges stay together, and share its index."""
    return (c for c in clips if _lot(c.source_id or c.id, "shard") % count == number)


def a_few(clips: Iterable[Clip], count: int, seed: int) -> list[Clip]:
    """A larger sample holds a smaller one."""
    return heapq.nsmallest(count, clips, lambda clip: _lot(clip.id, str(seed)))


class Reservoir(Generic[_Item]):
    """A uniform sample of a stream, the same one each time."""

    def __init__(self, size: int) -> None:
        self.size, self.seen = size, 0
        self.items: list[_Item] = []
        self._random = random.Random(0)

    def offer(self, item: _Item) -> None:
        self.seen += 1
        if len(self.items) < self.size:
            self.items.append(item)
        elif (place := self._random.randrange(self.seen)) < self.size:
            self.items[place] = item
