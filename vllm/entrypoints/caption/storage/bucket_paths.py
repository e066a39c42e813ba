# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Name objects in S3, Google Cloud Storage and Azure Blob Storage."""

import hashlib
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from vllm import envs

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
