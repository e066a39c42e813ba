# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Name an object in S3, Google Cloud Storage or Azure Blob Storage.

obstore takes credentials and endpoints from the environment variables that each
cloud's own tools read, and else from the identity of the machine.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING
from urllib.parse import quote, unquote

import regex as re

if TYPE_CHECKING:
    from obstore.store import ObjectStore

STORAGE_SCHEMES = ("s3", "gs", "az")

_URL = re.compile(r"(?i)(s3|gs|az)://([a-z0-9][a-z0-9._-]*)(?:/([^?#]*))?(?:#.*)?")


def is_storage_url(url: str) -> bool:
    return url[:5].lower() in (f"{scheme}://" for scheme in STORAGE_SCHEMES)


def _is_scheme(prefix: str) -> bool:
    return len(prefix) == len("s3://") and is_storage_url(prefix)


@lru_cache(maxsize=64)
def _store(bucket_url: str) -> "ObjectStore":
    """It is kept for its connections and its credentials."""
    from obstore.store import from_url

    return from_url(bucket_url)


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
        """The whole bucket."""
        return _store(f"{self.scheme}://{self.bucket}")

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
