# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Let a signal unwind the stack, so that cleanup runs."""

import asyncio
import signal
import threading
from collections.abc import Awaitable, Iterator
from contextlib import contextmanager
from typing import TypeVar

_Result = TypeVar("_Result")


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


def run_interruptibly(work: Awaitable[_Result]) -> _Result:
    """`asyncio.run`, with SIGINT's and SIGTERM's handlers run between tasks' steps.

    One that raises then cancels every task, instead of failing whichever it hits.
    """
    is_main = threading.current_thread() is threading.main_thread()
    handlers = {
        number: handler
        for number in (signal.SIGINT, signal.SIGTERM)
        if is_main and callable(handler := signal.getsignal(number))
    }

    async def main() -> _Result:
        loop = asyncio.get_running_loop()
        for number, handler in handlers.items():
            loop.add_signal_handler(number, handler, number, None)
        return await work

    try:
        return asyncio.run(main())
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
