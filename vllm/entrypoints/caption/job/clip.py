# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The record that passes from stage to stage."""

from typing import Any

import msgspec

BATCH = 256
"""Rows to work on at once. More would wake the garbage collector, which is slow."""


class View(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """One of a clip's cameras. Its other fields mean what those of a `Clip` do."""

    name: str
    path: str
    offset: float = 0.0
    """How much later the clip's stretch lies in this file than in the first view's."""

    stored_in: tuple[str, int, int] | None = None
    version: str | None = None


# A dataclass takes several times as long to make and to store.
class Clip(msgspec.Struct, array_like=True, gc=False):
    """A file, or a stretch of one, that is to get one line of the output."""

    id: str
    path: str
    """An absolute path or a URL; a `file:` URL if the name is not UTF-8."""

    prompt: str | None = None
    """Its row's prompt, which replaces the job's."""

    row: int | None = None
    """Where it stands in the manifests, as `ManifestReader` counts."""

    fault: str | None = None
    """What is wrong with its row, if nothing can be asked about it."""

    columns: dict[str, Any] | None = None
    """The cells of its row that are wanted."""

    question: str | None = None
    """Which of the job's questions is asked about it."""

    source_id: str | None = None
    """The id of the input that it is a piece of, or a question about."""

    stored_in: tuple[str, int, int] | None = None
    """For a member of a shard: the shard's path, and its own offset and size."""

    start: float | None = None
    end: float | None = None
    """Seconds on the file's clock. With only `start`, it goes on to the file's end."""

    version: str | None = None
    """Its file's `FileVersion`, if a listing or the splitting has told it."""

    learnt: dict[str, Any] | None = None
    """Fields of its `Record` that a stage has found out before the model is asked."""

    views: tuple[View, ...] | None = None
    """Its cameras, if it has several. The fields above are of the first."""
