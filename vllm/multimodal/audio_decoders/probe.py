# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Open a file with PyAV, which tells what the other two libraries do not."""

import os
from typing import IO, Any

from vllm.utils.import_utils import PlaceholderModule

from ..sources import byte_source
from ..sources.byte_source import ByteSource, Content
from ..sources.tracks import Chosen, choose_streams

try:
    import av
except ImportError:
    av = PlaceholderModule("av")  # type: ignore[assignment]


class _NamedFile(ByteSource):
    def __init__(self, name: str) -> None:
        self._name, self.size = name, os.path.getsize(name)

    def _read(self, start: int, stop: int) -> bytes:
        with open(self._name, "rb") as file:
            file.seek(start)
            return file.read(stop - start)


def as_file(encoded: Content | str) -> IO[bytes]:
    if isinstance(encoded, str):
        return open(encoded, "rb")
    return byte_source.as_file(encoded)


def as_content(encoded: Content | str) -> Content:
    return _NamedFile(encoded) if isinstance(encoded, str) else encoded


def streams_of(
    container: Any, encoded: Content | str, tracks: tuple[str, ...] = ()
) -> Chosen:
    return choose_streams(container, as_content(encoded), tracks)
