# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Keep a few items of a stream that is too long to hold."""

import random
from typing import Generic, TypeVar

_Item = TypeVar("_Item")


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
