# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Name an object in S3, Google Cloud Storage or Azure Blob Storage."""

import asyncio
import threading
import time
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING
from urllib.parse import quote, unquote

import regex as re

if TYPE_CHECKING:
    from obstore.store import ObjectStore

STORAGE_SCHEMES = ("s3", "gs", "az")
# For so long after a bucket is opened, failures do not have it opened anew.
_TRUSTED_SECONDS = 30

_URL = re.compile(r"(?i)(s3|gs|az)://([a-z0-9][a-z0-9._-]*)(?:/([^?#]*))?(?:#.*)?")


def is_storage_url(url: str) -> bool:
    return url[:5].lower() in (f"{scheme}://" for scheme in STORAGE_SCHEMES)


def _is_scheme(prefix: str) -> bool:
    return len(prefix) == len("s3://") and is_storage_url(prefix)


class _KeptStore:
    """One bucket's store, which is kept for its connections and its credentials."""

    def __init__(self, scheme: str, bucket: str) -> None:
        self._names = scheme, bucket
        self._lock = threading.Lock()
        self._opened_at = 0.0
        self.store: ObjectStore | None = None

    def open(self) -> "ObjectStore":
        from .credentials import open_bucket

        with self._lock:
            if (store := self.store) is None:
                store = open_bucket(*self._names)
                self._opened_at, self.store = time.monotonic(), store
            return store

    def doubt(self) -> None:
        if time.monotonic() - self._opened_at > _TRUSTED_SECONDS:
            self.store = None


_store = lru_cache(maxsize=256)(_KeptStore)


@dataclass(frozen=True)
class StorageUrl:
    scheme: str
    bucket: str
    """In Azure, the container."""
    key: str
    """An object's name or a folder's, without a slash at either end."""

    @classmethod
    def parse(cls, url: str) -> "StorageUrl":
        """As in any URL, a key's `%`, `?` and `#` are written %25, %3F and %23."""
        # The errors do not quote it, as what is wrong with it may be a credential.
        if not (found := _URL.fullmatch(url)):
            raise ValueError(
                "A storage URL is s3://, gs:// or az://, a bucket and a key, with no "
                "user and no query. Credentials come from the environment."
            )
        key = unquote(found[3] or "").removesuffix("/")
        if key and {"", ".", ".."}.intersection(key.split("/")):
            raise ValueError("A storage URL's key cannot hold '//', '.' or '..'.")
        return cls(found[1].lower(), found[2], key)

    def __str__(self) -> str:
        return f"{self.scheme}://{self.bucket}/{quote(self.key)}"

    @property
    def store(self) -> "ObjectStore":
        """The whole bucket. The first use finds credentials, and may take seconds."""
        return _store(self.scheme, self.bucket).open()

    async def store_async(self) -> "ObjectStore":
        kept = _store(self.scheme, self.bucket)
        return kept.store or await asyncio.to_thread(kept.open)

    def doubt_credentials(self) -> None:
        """After a failure. There may be new keys, or an identity that was missed."""
        _store(self.scheme, self.bucket).doubt()

    def is_under(self, prefix: str) -> bool:
        """By whole names, so `s3://b/a` does not cover `s3://b/ab`.

        A scheme alone, such as `s3://`, covers all its buckets.
        """
        if _is_scheme(prefix):
            return prefix[:2].lower() == self.scheme
        folder = StorageUrl.parse(prefix)
        return (folder.scheme, folder.bucket) == (self.scheme, self.bucket) and (
            not folder.key or f"{self.key}/".startswith(f"{folder.key}/")
        )


def allowed_object(url: str, prefixes: Iterable[str]) -> StorageUrl:
    place = StorageUrl.parse(url)
    if not any(map(place.is_under, prefixes)):
        raise ValueError(
            f"{place} is under none of the `--allowed-media-storage-prefixes`."
        )
    if not place.key:
        raise ValueError(f"{place} names a bucket, and no object in it.")
    return place


def check_prefixes(prefixes: Iterable[str]) -> None:
    for prefix in prefixes:
        if not _is_scheme(prefix):
            StorageUrl.parse(prefix)


def store_and_key(url: str) -> tuple["ObjectStore", str]:
    """The bucket of an `s3://`, `gs://` or `az://` URL, and the key within it."""
    place = StorageUrl.parse(url)
    return place.store, place.key
