# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""End the leases that only a reference cycle holds.

A failed request can hold its lease through a traceback's cycle. A busy process soon
collects that, but an idle one never would.
"""

import gc

from .arena import FrameArena


def collect_when_idle(arena: FrameArena) -> None:
    """A collection stops every thread, so it runs only while `arena` is not in use."""
    arena.on_idle_leases = gc.collect
