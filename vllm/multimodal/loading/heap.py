# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Give the memory that decoding has freed back to the system.

glibc keeps freed pictures in the arena of the thread that allocated them, and has up
to eight arenas for each core. A decoder's short-lived threads visit them all, so a
server grows under load, though nothing leaks.
"""

import ctypes
import os
import platform
import sys
import threading
from collections.abc import Callable
from functools import cache

# Pages that are given back must be faulted in again, so this is not done per item.
_DELAY_SECONDS = 10
_timer: threading.Timer | None = None
_M_ARENA_MAX = -8  # In glibc's malloc.h
_ARENAS = 16


@cache
def _malloc_trim() -> Callable[[ctypes.c_size_t], int] | None:
    is_linux = sys.platform == "linux"
    return getattr(ctypes.CDLL(None), "malloc_trim", None) if is_linux else None


def limit_arenas() -> None:
    """A trim leaves the free end of each arena, up to 64 MiB, so have few of them.

    Call it early: glibc settles on a limit when a tenth thread wants an arena.
    """
    tunables = os.getenv("GLIBC_TUNABLES", "")
    is_chosen = "MALLOC_ARENA_MAX" in os.environ or "malloc.arena_max" in tunables
    is_glibc = platform.libc_ver()[0] == "glibc"
    if is_glibc and not is_chosen:
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, _ARENAS)


def trim_heap_soon() -> None:
    """Trim once in a few seconds, on a thread, however often this is called."""
    global _timer
    trim = _malloc_trim()
    # Two callers at once would only trim twice.
    if trim is None or (_timer is not None and _timer.is_alive()):
        return
    timer = threading.Timer(_DELAY_SECONDS, trim, [ctypes.c_size_t(0)])
    timer.name, timer.daemon = "trim-heap", True
    timer.start()
    _timer = timer
