# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Let a signal unwind the stack, so that cleanup runs."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def exit_on_signals(*numbers: signal.Signals) -> Iterator[None]:
    """Raise `SystemExit` with the shell's status for the first of these signals.

    Later ones are ignored, as they would cut the cleanup short. A signal that the
    program ignores or handles itself is left alone.
    """
    is_exiting = False

    def handle(number: int, frame: object) -> None:
        nonlocal is_exiting
        if not is_exiting:
            is_exiting = True
            raise SystemExit(128 + number)

    previous = {}
    if threading.current_thread() is threading.main_thread():
        for number in numbers:
            if signal.getsignal(number) in (signal.SIG_DFL, signal.default_int_handler):
                previous[number] = signal.signal(number, handle)
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
