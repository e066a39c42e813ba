# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Wait for a GPU without using a core."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


def wait_for(stream: torch.cuda.Stream) -> None:
    """Unlike `synchronize`, this does not spin."""
    done = torch.cuda.Event(blocking=True)
    with torch.accelerator.device_index(stream.device.index):
        done.record(stream)
        done.synchronize()


@contextmanager
def on_own_stream(
    device: torch.device, stream: torch.cuda.Stream | None = None
) -> Iterator[None]:
    """The block's work on `device` waits for no other, and is done when it ends.

    Torch reuses freed memory only on the same stream, so frequent callers keep one.
    """
    if device.type == "cpu":
        yield
        return
    stream = stream or torch.cuda.Stream(device)
    try:
        with torch.accelerator.device_index(device.index), stream:
            yield
    finally:
        wait_for(stream)
