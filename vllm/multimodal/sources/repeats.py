# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Look a file up among the decoded media, by its content or by its version."""

import json
from collections.abc import Callable
from typing import Any, TypeVar

from ..loading.context import MediaContext, current_context
from .byte_source import ByteSource, Content, MemorySource

_Media = TypeVar("_Media", bound=tuple[Any, Any])


def load_once(
    data: Content,
    options: object,
    load: Callable[[], _Media],
    shares_array: bool = False,
    context: MediaContext | None = None,
) -> tuple[_Media, str | None]:
    """The result of `load`, and the digest of `data` if one was computed.

    A source is known by its version. The digest covers the time range and tracks too.

    `options` is all else that the result depends on. Set `shares_array` only if
    nothing downstream writes to the array; it is otherwise copied in and out.
    """
    from ..hasher import MultiModalHasher

    context = context or current_context()
    if (cache := context.repeats) is None:
        return load(), None
    try:
        settings = json.dumps([context.scope, options, shares_array], sort_keys=True)
    except (TypeError, ValueError):
        return load(), None  # An object that we cannot compare.
    part = {"range": repr(context.time_range)} if context.time_range else {}
    part |= {"tracks": repr(context.tracks)} if context.tracks else {}
    if isinstance(data, MemorySource) or not isinstance(data, ByteSource):
        digest = MultiModalHasher.hash_kwargs(cache.algorithm, data=bytes(data), **part)
    elif data.version is not None:
        digest = MultiModalHasher.hash_kwargs(cache.algorithm, of=data.version, **part)
    else:
        return load(), None
    return cache.get(digest + settings, load, shares_array), digest
