# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The index of a file that is read in parts. All its time ranges share one."""

import sys
from collections.abc import Callable, Iterable
from copy import copy
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from vllm.multimodal.loading.context import current_context
from vllm.multimodal.sources.byte_source import ByteSource, Content
from vllm.utils.mem_constants import KiB_bytes

from ..errors import IndexMismatchError
from ..planning.index import VideoIndex, try_index
from .outline import Outline, try_outline

_Index = TypeVar("_Index")


def _size(value: object, seen: set[int]) -> int:
    """The bytes of all that `value` holds, whatever fields an index has."""
    if id(value) in seen or isinstance(value, type):
        return 0
    seen.add(id(value))
    parts: Iterable[object] = getattr(value, "__dict__", {}).values()
    if isinstance(value, np.ndarray):
        parts = [value.base]
    elif isinstance(value, dict):
        parts = [*value, *value.values()]
    elif isinstance(value, list | tuple | set | frozenset):
        parts = value
    return sys.getsizeof(value) + sum(_size(part, seen) for part in parts)


def _with_data(index: Any, data: Content) -> Any:
    """An error is copied, as its causes and tracebacks would hold on to a source."""
    return replace(index, data=data) if isinstance(index, VideoIndex) else copy(index)


def _shared(source: ByteSource, build: Callable[..., _Index]) -> _Index:
    context = current_context()
    if context.indexes is None or source.version is None:
        return build(source, context.tracks)

    def build_without_data() -> tuple[_Index, int]:
        index = _with_data(build(source, context.tracks), b"")
        return index, 16 * KiB_bytes + _size(index, set())

    key = (source.version, repr(context.scope), context.tracks, build)
    return _with_data(context.indexes.get(key, build_without_data), source)


def shared_outline(source: ByteSource) -> Outline | None:
    return _shared(source, try_outline)


def scanned_index(outline: Outline) -> VideoIndex | IndexMismatchError:
    """For a file whose packets did not bear its outline out."""
    assert isinstance(outline.data, ByteSource)
    return _shared(outline.data, try_index)


def source_index(data: Content) -> VideoIndex | IndexMismatchError | None:
    """Its outline, or else what a scan gives. None for a file that is in memory."""
    if not isinstance(data, ByteSource):
        return None
    return shared_outline(data) or _shared(data, try_index)


def index_of(data: Content) -> VideoIndex | IndexMismatchError:
    """The index of the track that is wanted, wherever the file lies."""
    return source_index(data) or try_index(data, current_context().tracks)
