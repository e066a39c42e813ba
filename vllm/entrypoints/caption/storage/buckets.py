# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Objects and folders in S3, Google Cloud Storage and Azure Blob Storage."""

import hashlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

from vllm import envs

from ..job import CaptionError

if TYPE_CHECKING:
    from obstore.store import ObjectStore

SCHEMES = ("s3://", "gs://", "az://")
_ESCAPES = str.maketrans({"%": "%25", "?": "%3F", "#": "%23"})


def in_bucket(path: str) -> bool:
    return path[:5].lower() in SCHEMES


def escaped(key: str) -> str:
    """A key as it stands in a URL. Most of it stays, so that users can find it."""
    return key.translate(_ESCAPES)


@dataclass(frozen=True)
class BucketPath:
    """An object that is to be written, with those methods of a `Path` that name one."""

    url: str

    def __str__(self) -> str:
        return self.url

    def __truediv__(self, name: str) -> "BucketPath":
        return BucketPath(f"{self.url}/{escaped(name)}")

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix

    def with_suffix(self, suffix: str) -> "BucketPath":
        return BucketPath(self.url.removesuffix(self.suffix) + suffix)

    @property
    def local(self) -> Path:
        """Where this machine keeps its copy, and the files that go beside it."""
        digest = hashlib.sha256(self.url.encode(errors="replace")).hexdigest()[:16]
        return Path(envs.VLLM_CACHE_ROOT, "caption", digest, f"out{self.suffix[:16]}")


Target = Path | BucketPath


@contextmanager
def reaching(url: str, verb: str = "read") -> Iterator[tuple["ObjectStore", str]]:
    """Its bucket and its key. A failure of the storage ends the run."""
    from obstore import exceptions

    from vllm.multimodal.sources.storage import store_and_key

    try:
        try:
            found = store_and_key(url)
        except ValueError as error:
            raise CaptionError(f"Cannot {verb} {url}: {error}") from None
        yield found
        return
    except (FileNotFoundError, exceptions.NotFoundError):
        cause = "there is no such object or bucket"
    except (
        PermissionError,
        exceptions.PermissionDeniedError,
        exceptions.UnauthenticatedError,
    ):
        cause = "access is denied. Check the credentials in the environment"
    except exceptions.BaseError as error:
        # The rest is for the library's developers, and may quote a token.
        cause = str(error).partition("\n")[0].partition(": <")[0]
        cause += "".join(f" ({c})" for c in re.findall(r"<Code>(\w+)", str(error))[:1])
    raise CaptionError(f"Cannot {verb} {url}: {cause}")


def is_object(url: str) -> bool:
    with reaching(url) as (store, key):
        try:
            return bool(key and not url.endswith("/") and store.head(key))
        except FileNotFoundError:
            return False


def names_under(folder: str) -> Iterator[str]:
    """The names of a folder's objects at any depth, as they stand in a URL."""
    with reaching(folder, "list") as (store, key):
        for page in store.list(key or None, chunk_size=1000):
            for item in page:
                # Consoles mark a folder with an empty object.
                if item["size"]:
                    yield escaped(item["path"][len(key) :].lstrip("/"))
