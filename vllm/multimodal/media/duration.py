# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Tell how long a recording is, without reading all of it."""

from pathlib import Path

import pybase64

from ..loading.context import current_context
from ..sources.byte_source import ByteSource, Content, MemorySource, as_file, releasing
from ..sources.clock import clock_of, may_restart
from ..sources.demuxing import opened
from ..sources.file import FileSource
from ..sources.file_faults import why_unopenable
from ..sources.parts import find_parts
from ..sources.tracks import choose_streams
from ..video_decoders.outlines.shared_index import shared_outline, source_index
from ..video_decoders.planning.index import VideoIndex
from .base import MediaIO


def _stated(source: ByteSource, tracks: tuple[str, ...]) -> tuple[float | None, bool]:
    """The duration in the file's header, and whether the file has pictures."""
    with opened(as_file(source)) as container:
        if container is None:
            raise ValueError(f"Invalid media file: {why_unopenable(source)}.")
        video = choose_streams(container, source, tracks).video
        if video is not None and video.duration:
            return float(video.duration * video.time_base), True
        return container.duration and container.duration / 1e6, video is not None


class DurationMediaIO(MediaIO[float]):
    """Seconds of a video or a sound, for `MediaConnector.load_from_url`.

    A video with tables, or one that is joined from such, gives the end of its last
    frame. Any other file is taken at the word of its header, which may be an estimate.
    """

    modality = "video"

    def reads_in_parts(self, size: int) -> bool:
        return True

    def load_bytes(self, data: Content) -> float:
        source = data if isinstance(data, ByteSource) else MemorySource(data)
        with releasing(source):
            tracks = current_context().tracks
            seconds, has_pictures = _stated(source, tracks)
            # A joined file states the length of its first part alone.
            if not may_restart(source) and len(find_parts(source)) > 1:
                seconds = None
                if not has_pictures and (clock := clock_of(source, tracks)):
                    return clock.end - clock.start
            if has_pictures:
                index = shared_outline(source) if seconds else source_index(source)
                if isinstance(index, VideoIndex):
                    return index.timeline.source.duration
        if not seconds:
            raise ValueError("The media file does not state its duration.")
        return seconds

    def load_base64(self, media_type: str, data: str) -> float:
        return self.load_bytes(pybase64.b64decode(data, validate=True))

    def load_file(self, filepath: Path) -> float:
        return self.load_bytes(FileSource(filepath))
