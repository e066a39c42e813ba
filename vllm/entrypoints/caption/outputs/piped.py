# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Write the lines to standard output, for another program to read as they come."""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from ..job import CaptionError
from ..job.record import Record


class PipedOutput:
    """An output that cannot be read back, and so is not resumed."""

    path = "Standard output"

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    def append(self, record: Record) -> None:
        line = record.to_line()
        try:
            while line:
                line = line[os.write(self._descriptor, line) :]
        except BrokenPipeError:
            raise ReaderGone from None
        except OSError as error:
            raise CaptionError(f"Cannot write the lines: {error.strerror}") from None


class ReaderGone(Exception):
    """The program that read the lines has ended, as `head` does."""

    status = 128 + signal.SIGPIPE


@contextmanager
def piped_output() -> Iterator[PipedOutput]:
    """Keep standard output for the lines. All logs go to standard error."""
    sys.stdout.flush()
    own = os.dup(1)
    os.dup2(2, 1)
    try:
        yield PipedOutput(own)
    finally:
        sys.stdout.flush()
        os.dup2(own, 1)
        os.close(own)
