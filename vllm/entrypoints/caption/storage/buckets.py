# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Make requests to a bucket, and wait for it while it is down."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING, TypeVar

import regex as re

from vllm.logger import init_logger

from ..job import CaptionError
from ..job.paths import host_of

if TYPE_CHECKING:
    from obstore import ObjectMeta
    from obstore.store import ObjectStore

logger = init_logger(__name__)

_Result = TypeVar("_Result")

_PATIENCE_SECONDS = 900.0
_PAUSE_SECONDS = 1.0
_PASSING_STATUSES = (408, 409, 429, *range(500, 600))
# obstore gives any request 30 s. More than this may need longer.
_QUICK_BYTES = 8 << 20
_SLOWEST_BYTES_PER_SECOND = 256 << 10


class Missing(CaptionError):
    """There is no such object."""


class Denied(CaptionError):
    """The credentials do not allow the request."""


class BucketDown(CaptionError):
    """The bucket has failed in a way that may pass."""


class OddKey(CaptionError):
    """A key has `//`, `.` or a control character, which obstore does not take."""


class Bucket:
    """The bucket of a URL, whose `key` names an object or a folder in it."""

    def __init__(self, url: str, verb: str = "read", waits: bool = True) -> None:
        """`verb` says in messages what could not be done."""
        from vllm.multimodal.sources.storage import store_and_key

        self.url, self._verb = url, verb
        try:
            self.store, self.key = store_and_key(url)
        except ValueError as error:
            raise CaptionError(f"Cannot {verb} {url}: {error}") from None
        self._has_answered = False
        self._hurried = threading.Event()
        if not waits:
            self.hurry()

    def hurry(self) -> None:
        """End the waiting, in all threads and for good."""
        self._hurried.set()

    def ask(self, request: Callable[[], _Result]) -> _Result:
        """Repeat `request` while the bucket is down. It raises `CaptionError`.

        As with a server, an address that has never answered is not waited for.
        """
        since, pause = None, _PAUSE_SECONDS
        while True:
            try:
                with self._explaining():
                    result = request()
            except Missing:
                self._has_answered = True
                raise
            except BucketDown as error:
                if since is None and not self._hurried.is_set():
                    logger.warning("%s. Waiting for the bucket.", error)
                since = since or time.monotonic()
                is_late = time.monotonic() - since > _PATIENCE_SECONDS
                if is_late or self._hurried.wait(pause):
                    raise
                pause = min(2 * pause, 8 * _PAUSE_SECONDS)
            else:
                self._has_answered = True
                return result

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        from obstore import exceptions

        kind: type[CaptionError]
        try:
            yield
            return
        except (FileNotFoundError, exceptions.NotFoundError):
            kind, cause = Missing, "there is no such object or bucket"
        except (
            PermissionError,
            exceptions.PermissionDeniedError,
            exceptions.UnauthenticatedError,
        ):
            kind = Denied
            cause = "access is denied. Check the credentials in the environment"
        except exceptions.InvalidPathError as error:
            kind, cause = OddKey, str(error).partition("\n")[0]
        except exceptions.BaseError as error:
            # The rest is for the library's developers, and may quote a token.
            cause = str(error).partition("\n")[0].partition(": <")[0]
            cause += "".join(
                f" ({c})" for c in re.findall(r"<Code>(\w+)", str(error))[:1]
            )
            kind = BucketDown if self._may_pass(cause) else CaptionError
        raise kind(f"Cannot {self._verb} {self.url}: {cause}")

    def _may_pass(self, cause: str) -> bool:
        # obstore tells a reply's status nowhere but in its text.
        if status := re.search(r"status code: (\d+)", cause):
            return int(status[1]) in _PASSING_STATUSES
        # A deletion is refused key by key, in a reply that succeeds.
        if "AccessDenied" in cause:
            return False
        return self._has_answered or self._hurried.is_set()

    def head(self) -> "ObjectMeta | None":
        """The object's size and version, or None if there is none."""
        try:
            return self.ask(lambda: self.store.head(self.key))
        except Missing:
            return None

    def store_for(self, size: int) -> "ObjectStore":
        """A store that gives one request the time to send so many bytes."""
        from vllm.multimodal.sources.credentials import CredentialsError, open_bucket

        if size <= _QUICK_BYTES:
            return self.store
        scheme, _, name = host_of(self.url).partition("://")
        timeout = timedelta(seconds=30 + size / _SLOWEST_BYTES_PER_SECOND)
        try:
            return open_bucket(scheme, name, timeout)
        except CredentialsError as error:
            raise CaptionError(f"Cannot {self._verb} {self.url}: {error}") from None
