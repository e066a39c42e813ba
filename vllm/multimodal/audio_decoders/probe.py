# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Open a file with PyAV, which tells what the other two libraries do not."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

from vllm.utils.import_utils import PlaceholderModule

from ..sources import byte_source
from ..sources.byte_source import Content

try:
    import av
except ImportError:
    av = PlaceholderModule("av")  # type: ignore[assignment]


def as_file(encoded: Content | str) -> IO[bytes]:
    if isinstance(encoded, str):
        return open(encoded, "rb")
    return byte_source.as_file(encoded)


@contextmanager
def opened(file: IO[bytes]) -> Iterator[Any]:
    """The container, or None if FFmpeg cannot open it. `file` is closed with it."""
    options: dict[str, Any] = {"container_options": {"protocol_whitelist": "none"}}
    if int(av.__version__.partition(".")[0]) < 19:
        options["metadata_errors"] = "ignore"  # Else a tag must be UTF-8.
    with file:
        try:
            container = av.open(file, "r", **options)
        except (av.FFmpegError, OSError, ValueError):
            yield None
            return
        with container:
            yield container


def best_audio(container: Any) -> Any:
    return container.streams.best("audio") or container.streams.audio[0]
