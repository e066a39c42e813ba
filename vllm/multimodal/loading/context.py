# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""All that travels with a media item while it loads.

Our own functions take the context as an argument. Connectors, `MediaIO` classes and
video loaders can be replaced by plugins, whose signatures are fixed, so the context
crosses those in one context variable. A request's options cannot reach it.
"""

import inspect
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import wraps
from typing import TYPE_CHECKING, Any, TypeVar, cast

if TYPE_CHECKING:
    from vllm.utils.media_fragments import TimeRange

    from .byte_budget import ByteBudget
    from .frame_fit import FrameFit, FrameLoad
    from .index_cache import IndexCache
    from .repeats import DecodedMediaCache
    from .stages import Span
    from .uploads import Uploads
    from .video_info import VideoInquiry
    from .waits import Deadline

_Method = TypeVar("_Method", bound=Callable[..., Any])


def _nothing() -> None:
    return None


@dataclass(frozen=True, slots=True)
class MediaContext:
    """With the defaults, an item loads at its own size, untimed and uncached.

    Each step on an item's way derives a copy with `dataclasses.replace`, so the items
    of one request share what the request set, and nothing else.
    """

    # The request sets these. The functions run only if it has such an item.
    get_frame_fit: Callable[[], "FrameFit | None"] = _nothing
    """How the model's processor resizes a video."""
    get_image_offer: Callable[[], Any] = _nothing
    """What the model's processor does to an image, as an `ImageOffer`."""
    get_processor: Callable[[], Any] = _nothing
    """The processor to whose sample rate audio is brought."""
    get_gpu_defaults: Callable[[], frozenset[str]] = frozenset
    """The modalities that the GPU decodes where no option names a backend."""
    repeats: "DecodedMediaCache | None" = None
    """Where a repeated item is looked up before it is decoded."""
    scope: object = None
    """Only requests with an equal scope share decoded items."""
    video_info: "VideoInquiry | None" = None
    """What the request wants to be told of its videos, if anything."""

    # Each item sets these.
    span: "Span | None" = None
    """The stage that is being timed, with the item's trace."""
    deadline: "Deadline | None" = None
    """How long the item may wait, and whether anyone still wants it."""
    frame_load: "FrameLoad | None" = None
    """The fit of the video that is being decoded."""
    time_range: "TimeRange | None" = None
    """The stretch of the video or audio that is wanted."""
    tracks: tuple[str, ...] = ()
    """The streams that are wanted, by number or title. The others are the defaults."""
    indexes: "IndexCache | None" = None
    """Where a large video's index is looked up. The request sets it."""
    byte_budget: "ByteBudget | None" = None
    """What an item waits for before its file is held. The request sets it."""
    uploads: "Uploads | None" = None
    """The videos that were taken out of the request's body."""
    storage_prefixes: tuple[str, ...] = ()
    """The folders of object storage that the server's operator allows."""


_EMPTY = MediaContext()
_current: ContextVar[MediaContext] = ContextVar("media_context", default=_EMPTY)


def current_context() -> MediaContext:
    return _current.get()


@contextmanager
def using(context: MediaContext) -> Iterator[MediaContext]:
    """Make `context` the current one in this block, and in tasks that it starts."""
    token = _current.set(context)
    try:
        yield context
    finally:
        _current.reset(token)


def around_load(
    enter: Callable[[str, Any], AbstractContextManager[object]],
) -> Callable[[_Method], _Method]:
    """Make a decorator for a connector's `load_from_url` and its asynchronous twin.

    The item then loads inside `enter(url, media_io)`.
    """

    def decorate(load: _Method) -> _Method:
        @wraps(load)
        def run(self: Any, url: str, media_io: Any, **kwargs: Any) -> Any:
            with enter(url, media_io):
                return load(self, url, media_io, **kwargs)

        @wraps(load)
        async def run_async(self: Any, url: str, media_io: Any, **kwargs: Any) -> Any:
            with enter(url, media_io):
                return await load(self, url, media_io, **kwargs)

        return cast(_Method, run_async if inspect.iscoroutinefunction(load) else run)

    return decorate
