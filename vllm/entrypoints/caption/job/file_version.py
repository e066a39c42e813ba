# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Which version of its file a clip is, and a line of the output describes."""

import hashlib
import os
from typing import NamedTuple


def short_digest(*parts: bytes) -> str:
    return hashlib.sha256(b"".join(parts)).hexdigest()[:16]


class FileVersion(NamedTuple):
    """One version of a file. It is stored as its parts, with colons between them."""

    size: int
    """Of the clip's own bytes, or -1 if its host does not say."""

    stamp: str
    """It changes whenever the file, or the shard that holds it, is written."""

    sample: str = ""
    """A digest of bytes from all over it. Unlike the stamp, it survives a copy."""

    token: str = ""
    """A digest of the token that its stored URL leaves out."""

    def __str__(self) -> str:
        return ":".join(map(str, self))

    @classmethod
    def parse(cls, text: object) -> "FileVersion | None":
        try:
            size, stamp, sample, token = str(text).split(":")
            return cls(int(size), stamp, sample, token)
        except ValueError:
            return None

    @classmethod
    def of_status(cls, status: os.stat_result) -> "FileVersion":
        return cls(status.st_size, str(status.st_mtime_ns))

    @classmethod
    def of_object(cls, size: int, e_tag: str | None) -> "FileVersion":
        # Azure quotes an ETag in a header, but not in a listing.
        return cls(size, short_digest(e_tag.strip('"').encode()) if e_tag else "")

    def differs_in_size(self, other: "FileVersion") -> bool:
        return self.size != other.size and min(self.size, other.size) >= 0

    def is_like(self, other: "FileVersion") -> bool:
        """Whether nothing shows that the file was written between the two."""
        is_known = self.stamp and other.stamp
        return not (
            self.differs_in_size(other) or is_known and self.stamp != other.stamp
        )


def size_and_stamp(version: str) -> str:
    """The part of a stored `FileVersion` that a listing tells."""
    return version.rsplit(":", 2)[0]
