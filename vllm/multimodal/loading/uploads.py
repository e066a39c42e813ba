# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Take uploaded videos out of a request's body before its JSON is parsed.

Parsing would copy each several times, on the event loop. The body keeps a short
`data:` URL in a video's place, by which the connector finds its bytes.
"""

import binascii
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from uuid import uuid4

import pybase64
import regex as re

# Quotes within a string are escaped, so text cannot look like this.
_VIDEO_URL = re.compile(
    rb'[{,]\s*"video_url"\s*:\s*(?:\{\s*"url"\s*:\s*)?'
    rb'"(data:video/(?!(?i:jpeg);)[\w.+-]{1,64});base64,'
)
_STAND_IN = re.compile(r"data:video/[\w.+-]+;upload=(\w+);base64,")
_LONGEST_FRAGMENT = 1024


class Uploads:
    def __init__(self, on_loaded: Callable[[int], None]) -> None:
        """`on_loaded` is told the size of each video that is no longer kept here."""
        self._videos: dict[str, bytes] = {}
        self._on_loaded = on_loaded

    @property
    def num_bytes(self) -> int:
        return sum(map(len, self._videos.values()))

    def take_from(self, body: bytearray) -> bytes:
        """The rest of `body`. A URL that is not in strict base64 stays in it."""
        rest: list[bytes | bytearray | memoryview] = []
        done = at = 0
        with memoryview(body) as view:
            while found := _VIDEO_URL.search(body, at, concurrent=True):
                start = found.end()
                if (at := body.find(b'"', start)) < 0:
                    break
                mark = body.find(b"#", max(start, at - _LONGEST_FRAGMENT), at)
                stop = at if mark < 0 else mark
                try:
                    video = pybase64.b64decode(view[start:stop], validate=True)
                except binascii.Error:
                    continue
                self._videos[token := uuid4().hex] = video
                rest += [body[done : found.end(1)], f";upload={token};base64,".encode()]
                done = stop
            return b"".join([*rest, view[done:]])

    def _token_of(self, url: str) -> str | None:
        found = _STAND_IN.match(url)
        return found[1] if found and found[1] in self._videos else None

    def size_of(self, url: str) -> int:
        return len(self._videos[token]) if (token := self._token_of(url)) else 0

    @contextmanager
    def video_of(self, url: str) -> Iterator[bytes | None]:
        """The bytes that `url` stands for, if any. They are given out once."""
        token = self._token_of(url)
        video = self._videos.pop(token) if token else None
        try:
            yield video
        finally:
            self._on_loaded(len(video or b""))
