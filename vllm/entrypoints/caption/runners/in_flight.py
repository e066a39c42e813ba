# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Bound the clips and the bytes that a server has at once."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass


class BytesInFlight:
    """Admits clips in turn while their sizes fit. One too large for it goes alone."""

    def __init__(self, size: int) -> None:
        self.size = self._free = size
        self._turn = asyncio.Lock()
        self._freed = asyncio.Event()

    @asynccontextmanager
    async def hold(self, amount: int) -> AsyncIterator[None]:
        amount = min(max(amount, 1), self.size)
        async with self._turn:
            while self._free < amount:
                self._freed.clear()
                await self._freed.wait()
            self._free -= amount
        try:
            yield
        finally:
            self._free += amount
            self._freed.set()


@dataclass(frozen=True)
class InFlight:
    """What may be in flight for each engine."""

    clips: int | None
    bytes: int
    has_questions: bool = False
    has_fp8_cache: bool = False

    def width(self, is_cpu: bool) -> int:
        """The clips in flight. Given more, a CPU would finish nothing for minutes.

        A clip with several questions stays in the engine's caches until its last.
        An FP8 KV cache holds twice as many clips, and a larger batch is faster.
        """
        plain = 128 if self.has_fp8_cache else 64
        return self.clips or (4 if is_cpu else 32 if self.has_questions else plain)
