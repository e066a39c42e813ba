# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Keep torch's work in a decode thread to that thread."""

import ctypes
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

import torch


@cache
def _set_openmp_threads() -> Callable[[int], None] | None:
    return getattr(ctypes.CDLL(torch._C.__file__), "omp_set_num_threads", None)


@contextmanager
def single_threaded() -> Iterator[None]:
    """Run torch on this thread alone, as the processor does, unless told otherwise.

    Each decode thread would else start a team as large as the machine, which spins.
    `torch.set_num_threads` is no use here, as it changes other threads too.
    """
    set_threads, before = _set_openmp_threads(), torch.get_num_threads()
    if set_threads is None or "OMP_NUM_THREADS" in os.environ:
        yield
        return
    set_threads(1)
    try:
        yield
    finally:
        set_threads(before)
