# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Ask a file, a web server or a bucket which version of a clip it holds."""

import os
import ssl
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from http import HTTPStatus
from typing import Any
from urllib.parse import unquote
from urllib.request import getproxies, proxy_bypass

import urllib3
from msgspec.structs import replace

from vllm import envs

from ..job import CaptionError
from ..job.clip import Clip
from ..job.file_version import FileVersion, short_digest
from ..job.paths import host_of, local_file, split_part
from .bucket_paths import in_bucket
from .buckets import Bucket, BucketDown
from .files import why_unreadable

_HEAD_BYTES = 16 << 10
# Stored outputs hold samples that were taken with these, so they must stay.
_BLOCKS, _BLOCK_BYTES = 8, 4096
# After so many failures in a row, a host is left alone for a while.
_MOST_FAILURES = 8
_REST_SECONDS = 10.0
# Redirects, and once more for a kept connection that its server has closed.
_RETRIES = urllib3.Retry(
    10, connect=0, read=1, other=0, respect_retry_after_header=False
)
_DOWN = (
    *(BucketDown, ConnectionError, urllib3.exceptions.RequestError),
    *(urllib3.exceptions.ProtocolError, urllib3.exceptions.TimeoutError),
)


def _place(clip: Clip) -> str:
    return clip.stored_in[0] if clip.stored_in else split_part(clip.path)[0]


def is_local(clip: Clip) -> bool:
    return local_file(_place(clip)) is not None


def _blocks(size: int) -> list[tuple[int, int]]:
    if size <= _BLOCKS * _BLOCK_BYTES:
        return [(0, size)] if size > 0 else []
    starts = (n * (size - _BLOCK_BYTES) // (_BLOCKS - 1) for n in range(_BLOCKS))
    return [(start, start + _BLOCK_BYTES) for start in starts]


class Versions:
    """Asks for versions, from any number of threads.

    Its methods raise `ConnectionError` if a host is down, and else `OSError`.
    """

    def __init__(self, timeout: float = 30) -> None:
        self._timeout, self._proxies = timeout, getproxies()
        self._pools: dict[str | None, urllib3.PoolManager] = {}
        self._failures = Counter[str]()
        self._resting: dict[str, tuple[float, str]] = {}

    def of(self, clip: Clip) -> FileVersion:
        """Its size and stamp as they are now. That is one `stat`, or one request."""
        place = _place(clip)
        if file := local_file(place):
            try:
                version = FileVersion.of_status(file.stat())
            except ValueError as error:
                raise OSError(None, str(error)) from None
        elif in_bucket(place):
            with self._reaching(place):
                meta = Bucket(place, waits=False).head()
            if meta is None:
                raise FileNotFoundError(None, "there is no such object")
            version = FileVersion.of_object(meta["size"], meta["e_tag"])
        else:
            version = self._on_the_web(place)
        return version._replace(size=clip.stored_in[2]) if clip.stored_in else version

    def told(self, clip: Clip) -> Clip:
        """A remote clip with its version, if its host tells it. It does not raise."""
        if not (clip.version or is_local(clip)):
            with suppress(OSError):
                return replace(clip, version=str(self.of(clip)))
        return clip

    def sample(self, clip: Clip, size: int) -> str:
        """The `FileVersion.sample` of a clip of this size."""
        place, offset = _place(clip), clip.stored_in[1] if clip.stored_in else 0
        blocks = [(offset + start, offset + stop) for start, stop in _blocks(size)]
        if file := local_file(place):
            # Without this flag, a pipe would not open until it had a writer.
            opened = os.open(file, os.O_RDONLY | os.O_NONBLOCK)
            try:
                return short_digest(*(os.pread(opened, b - a, a) for a, b in blocks))
            finally:
                os.close(opened)
        return short_digest(*(self._read(place, *block) for block in blocks))

    def _read(self, url: str, start: int, stop: int) -> bytes:
        if in_bucket(url):
            with self._reaching(url):
                bucket = Bucket(url, waits=False)
                get = partial(bucket.store.get_range, start=start, end=stop)
                return bytes(bucket.ask(lambda: get(bucket.key)))
        reply, data = self._get(url, start, stop)
        if start and reply.status != HTTPStatus.PARTIAL_CONTENT:
            raise OSError(None, "its server does not send ranges")
        return data

    def _on_the_web(self, url: str) -> FileVersion:
        reply, head = self._get(url, 0, _HEAD_BYTES)
        size = reply.headers.get("Content-Length", "")
        if reply.status == HTTPStatus.PARTIAL_CONTENT:
            size = reply.headers.get("Content-Range", "").rpartition("/")[2]
        # Many servers derive these from a time in whole seconds, and some send neither.
        tag = reply.headers.get("ETag") or reply.headers.get("Last-Modified", "")
        stamp = short_digest(tag.encode(errors="replace"), head)
        return FileVersion(int(size) if size.isdecimal() else -1, stamp)

    def _get(self, url: str, start: int, stop: int) -> tuple[Any, bytes]:
        """The reply for a range, and its bytes. A signed URL does not allow HEAD."""
        with self._reaching(url):
            parts = urllib3.util.parse_url(url)
            headers = urllib3.make_headers(basic_auth=unquote(parts.auth or "") or None)
            reply = self._pool(parts).request(
                "GET",
                url,
                headers=headers | {"Range": f"bytes={start}-{stop - 1}"},
                redirect=envs.VLLM_MEDIA_URL_ALLOW_REDIRECTS,
                preload_content=False,
            )
            # Closing drops the connection, unless the reply has been read to its end.
            with closing(reply):
                if reply.status in (408, 429) or reply.status >= 500:
                    raise ConnectionError(None, f"HTTP {reply.status}")
                if reply.status >= 300:
                    raise OSError(None, f"HTTP {reply.status}")
                return reply, reply.read(stop - start)

    def _pool(self, url: urllib3.util.Url) -> urllib3.PoolManager:
        proxy = self._proxies.get(url.scheme or "")
        proxy = None if not proxy or proxy_bypass(url.host or "") else proxy
        if proxy not in self._pools:
            make = (
                partial(urllib3.ProxyManager, proxy) if proxy else urllib3.PoolManager
            )
            self._pools[proxy] = make(
                maxsize=256,
                timeout=self._timeout,
                retries=_RETRIES,
                ssl_context=ssl.create_default_context(),
            )
        return self._pools[proxy]

    @contextmanager
    def _reaching(self, url: str) -> Iterator[None]:
        host = host_of(url)
        until, cause = self._resting.get(host, (0, ""))
        if time.monotonic() < until:
            raise ConnectionError(None, cause)
        try:
            yield
        except _DOWN as error:
            cause = why_unreadable(error)
        except (CaptionError, ValueError, urllib3.exceptions.HTTPError) as error:
            raise OSError(None, str(error)) from None
        else:
            del self._failures[host]
            return
        self._failures[host] += 1
        if (failures := self._failures[host]) >= _MOST_FAILURES:
            rest = _REST_SECONDS * min(failures / _MOST_FAILURES, 6)
            self._resting[host] = time.monotonic() + rest, cause
        raise ConnectionError(None, cause)
