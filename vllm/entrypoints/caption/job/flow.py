# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Join a job's stages into one stream.

A stage is an iterator, which may block for as long as it likes: for a camera, for a
recording's cuts or for a caller's generator. The threads that wait for it are daemons,
so none of them holds up the end of a job. A stage that owns processes or files must
therefore have a `close` of its own, and cannot count on a generator's `finally`.
"""

import asyncio
import contextvars
import threading
from collections import deque
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Generic, TypeVar

_Item = TypeVar("_Item")


def _start(work: Callable[[], None]) -> None:
    run = contextvars.copy_context().run
    threading.Thread(target=run, args=[work], name="caption stage", daemon=True).start()


async def read_aside(items: Iterable[_Item]) -> AsyncGenerator[_Item, None]:
    """The items, for an event loop. One thread takes each, only when it is wanted."""
    wishes = SimpleQueue[Future[_Item | None] | None]()
    stream = iter(items)

    def serve() -> None:
        while (wish := wishes.get()) and wish.set_running_or_notify_cancel():
            try:
                wish.set_result(next(stream, None))
            except BaseException as error:
                wish.set_exception(error)

    _start(serve)
    try:
        while True:
            wishes.put(wish := Future[_Item | None]())
            if (item := await asyncio.wrap_future(wish)) is None:
                return
            yield item
    finally:
        wishes.put(None)


class Merged(Generic[_Item]):
    """The items of several streams, in the order in which they come to exist.

    It begins at once, reads `width` streams at a time, and keeps at most `ahead` items.
    To work on many items at once, give a generator for each as a stream. To let one
    stage run ahead of the next, give it as the only stream.

    What a stream raises is raised here, after the items of those that have begun.
    """

    def __init__(
        self, streams: Iterable[Iterable[_Item]], width: int, ahead: int
    ) -> None:
        self._streams, self._taking = iter(streams), threading.Lock()
        self._items, self._ahead = deque[_Item](), ahead
        self._changed = threading.Condition()
        self._begun, self._takes_more, self._is_closed = 0, True, False
        self._error: BaseException | None = None
        for _ in range(width):
            _start(self._work)

    def _work(self) -> None:
        while (stream := self._take()) is not None:
            try:
                for item in stream:
                    if not self._put(item):
                        break
            except BaseException as error:
                self._end(error)
            with self._changed:
                self._begun -= 1
                self._changed.notify_all()

    def _take(self) -> Iterable[_Item] | None:
        with self._taking:
            try:
                stream = next(self._streams, None) if self._takes_more else None
            except BaseException as error:
                self._end(error)
                return None
            with self._changed:
                if stream is None:
                    self._end(None)
                else:
                    self._begun += 1
            return stream

    def _end(self, error: BaseException | None) -> None:
        with self._changed:
            self._takes_more, self._error = False, self._error or error
            self._changed.notify_all()

    def _put(self, item: _Item) -> bool:
        with self._changed:
            while len(self._items) >= self._ahead and not self._is_closed:
                self._changed.wait()
            self._items.append(item)
            self._changed.notify_all()
            return not self._is_closed

    def __iter__(self) -> Iterator[_Item]:
        return self

    def __next__(self) -> _Item:
        with self._changed:
            while not self._is_closed:
                if self._items:
                    self._changed.notify_all()
                    return self._items.popleft()
                if not (self._takes_more or self._begun):
                    raise self._error or StopIteration
                self._changed.wait()
            raise StopIteration

    def close(self) -> None:
        """Take no more. It does not wait for a stream that is blocked."""
        with self._changed:
            self._is_closed = True
            self._end(None)
