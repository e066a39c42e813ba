# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A local file that cannot be read is the request's fault, not the server's."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, cast

from vllm.exceptions import VLLMClientError


class MediaFileError(VLLMClientError):
    """Each is also the kind of `OSError` that it stands for."""

    metric_cause = "unreadable_file"

    def __str__(self) -> str:
        return f"Cannot read the media file: {getattr(self, 'strerror', None)}."


@cache
def _client_kind(kind: type[OSError]) -> type[OSError]:
    def reduce(error: OSError) -> tuple[object, ...]:
        # Pickle cannot find a class that was made here by its name.
        return _client_error, (kind, error.errno, error.strerror, error.filename)

    return type(kind.__name__, (MediaFileError, kind), {"__reduce__": reduce})


def _client_error(kind: type[OSError], *arguments: object) -> OSError:
    return _client_kind(cast(Any, kind))(*arguments)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        try:
            yield
        except ValueError:
            # A library that is given the path may call an unreadable file damaged.
            if not path.is_fifo():
                path.open("rb").close()
            raise
    except OSError as error:
        # Only errors about this file: others, such as a library's, are the server's.
        if error.filename is None or Path(error.filename) != path:
            raise
        arguments = error.errno, error.strerror, error.filename
        raise _client_error(type(error), *arguments) from None
