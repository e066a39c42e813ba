# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Read on behind a long stretch of damage, in the containers that allow it."""

from collections.abc import Iterator
from typing import Any

RESYNCING_FORMATS = ("mpegts", "ogg")
"""FFmpeg searches these for the next packet, but reports an error after each 64 kB."""

_LEAST_SEARCHED_BYTES = 32 << 10


def resynced_packets(stream: Any) -> Iterator[Any]:
    """As PyAV's `demux`, which would end at the first of those errors."""
    import av

    container = stream.container
    if container.format.name in RESYNCING_FORMATS:
        # More errors than these would mean that the search does not advance.
        for _ in range(container.size // _LEAST_SEARCHED_BYTES):
            try:
                yield from container.demux(stream)
                return
            except (av.BlockingIOError, av.InvalidDataError):
                continue
    yield from container.demux(stream)
