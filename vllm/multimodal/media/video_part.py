# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A loaded video of which only a part was read, or only a part is shown."""

from typing import Any, TypeVar

from vllm.utils.media_fragments import TimeRange, TimeRangeError

from ..sources.byte_source import Content
from .base import MediaWithBytes

_Media = TypeVar("_Media")


class VideoPart(MediaWithBytes[_Media]):
    """Its digest names both the file and the part. Without one, its frames do."""

    def __init__(
        self,
        media: _Media,
        data: Content,
        io_config: dict[str, Any] | None,
        digest: str | None,
        time_range: TimeRange | None,
        tracks: tuple[str, ...],
    ) -> None:
        self.media, self.io_config, self.digest = media, io_config, digest
        self.data, self.time_range, self.tracks = data, time_range, tracks

    @property
    def original_bytes(self) -> bytes:  # type: ignore[override]
        """The whole file, which is read now if it has not been."""
        if self.time_range is not None:
            raise TimeRangeError(
                "This model decodes the whole file itself, so it cannot apply the "
                f"time range {self.time_range}."
            )
        if self.tracks:
            raise ValueError(
                "This model decodes the whole file itself, so it cannot choose a track."
            )
        return bytes(self.data)

    def with_media(self, media: Any) -> "VideoPart[Any]":
        shown = self.time_range, self.tracks
        return VideoPart(media, self.data, self.io_config, self.digest, *shown)
