# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A loaded video for which the file's bytes do not stand."""

from typing import Any, TypeVar

from ..sources.time_range import TimeRange, TimeRangeError
from .base import MediaWithBytes

_Media = TypeVar("_Media")


class VideoPart(MediaWithBytes[_Media]):
    """Its digest names both the file and the part of it."""

    def __init__(
        self, media: _Media, data: bytes, digest: str, time_range: TimeRange | None
    ) -> None:
        self.media, self.digest = media, digest
        self.data, self.time_range = data, time_range

    @property
    def original_bytes(self) -> bytes:  # type: ignore[override]
        if self.time_range is not None:
            raise TimeRangeError(
                "This model decodes the whole file itself, so it cannot apply the "
                f"time range {self.time_range}."
            )
        return bytes(self.data)

    def with_media(self, media: Any) -> "VideoPart[Any]":
        assert self.digest is not None
        return VideoPart(media, self.data, self.digest, self.time_range)
