# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The index of a file that is read in parts. All its time ranges share one."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

from vllm.multimodal.loading.context import current_context
from vllm.multimodal.sources.byte_source import ByteSource, Content
from vllm.utils.mem_constants import KiB_bytes

from ..errors import IndexMismatchError
from ..planning.index import VideoIndex, try_index
from .outline import Outline, try_outline

_Index = TypeVar("_Index")

_BYTES_PER_PACKET = 80


def _size(index: object) -> int:
    packets = len(index.flags) if isinstance(index, VideoIndex) else 0
    return 16 * KiB_bytes + _BYTES_PER_PACKET * packets


def _with_data(index: Any, data: Content) -> Any:
    return replace(index, data=data) if isinstance(index, VideoIndex) else index


def _shared(source: ByteSource, build: Callable[..., _Index]) -> _Index:
    context = current_context()
    if context.indexes is None or source.version is None:
        return build(source, context.tracks)

    def build_without_data() -> tuple[_Index, int]:
        index = build(source, context.tracks)
        return _with_data(index, b""), _size(index)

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
