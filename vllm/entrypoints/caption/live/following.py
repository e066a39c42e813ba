# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Watch a folder that fills, or a file that grows."""

import os
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import av
from msgspec.structs import replace

from vllm.multimodal.sources.demuxing import open_container
from vllm.multimodal.video_decoders.containers.rotation import stated_matrix

from ..inputs.columns import ColumnChoices
from ..inputs.finder import ClipFinder
from ..job import CaptionError
from ..job.clip import Clip
from ..job.file_version import FileVersion
from ..job.media import media_of
from ..job.paths import local_file
from ..job.progress import say
from ..pieces.splitting import WindowSplitting
from . import writers
from .history import History
from .pump import Packet, configuration_of, largest_video, packets_of, track_of
from .recordings import Recordings
from .writers import Stillness

_POLL_SECONDS = 0.5
# Some recorders open their file anew for each write.
_ENDED_SECONDS = 10.0
_HEAD_BYTES, _CHECKED_BYTES = 1 << 18, 1024
_REPLACED = FileVersion(-1, "")


def _can_be_read_as_it_grows(head: bytes) -> bool:
    """MPEG-TS, Matroska, FLV and fragmented MP4. Others need their tables."""
    is_ts = any(head[at::size][:3] == b"GGG" for at, size in ((0, 188), (4, 192)))
    is_fragmented = head[4:8] == b"ftyp" and b"mvex" in head.partition(b"mdat")[0]
    return is_ts or is_fragmented or head.startswith((b"\x1aE\xdf\xa3", b"FLV"))


class _Tail:
    """Reads a file, and at its end waits until its writer adds more or has finished."""

    def __init__(self, path: Path, file: IO[bytes], closed: threading.Event) -> None:
        self._path, self._file, self._closed = path, file, closed
        self.ended_as: FileVersion | None = None
        self._last = b""
        """The last bytes read. They are gone if the file has been written anew."""

    @property
    def position(self) -> int:
        return self._file.tell()

    def read(self, size: int) -> bytes:
        still = None
        while not (self.ended_as or self._closed.is_set()):
            status = os.fstat(self._file.fileno())
            at = self.position - len(self._last)
            if os.pread(self._file.fileno(), len(self._last), at) != self._last:
                self.ended_as = _REPLACED
                break
            if data := self._file.read(size):
                self._last = data[-_CHECKED_BYTES:]
                return data
            still = still or Stillness(FileVersion.of_status(status))
            try:
                is_replaced = not os.path.samestat(status, self._path.stat())
            except OSError:
                is_replaced = True
            if is_replaced:
                self.ended_as = _REPLACED
            elif still.is_at_rest(self._path, _ENDED_SECONDS):
                self.ended_as = FileVersion.of_status(status)
            else:
                self._closed.wait(_POLL_SECONDS / 2)
        return b""


def _packets(stream: Any, tail: _Tail) -> Iterator[Packet]:
    """Damage is passed over for as long as the demuxer advances."""
    yield configuration_of(stream)
    failed_at = None
    while True:
        try:
            yield from packets_of(stream)
            return
        except av.FFmpegError:
            if tail.ended_as:
                return
            if failed_at == (failed_at := tail.position):
                raise


class Follower:
    """`run` it on a thread of its own. `row` names a file, a folder or a pattern."""

    def __init__(
        self,
        row: Clip,
        windows: WindowSplitting | None,
        kinds: tuple[str, ...],
        recordings: Recordings,
        history: History,
        closed: threading.Event,
    ) -> None:
        """With `windows`, a file that the row itself names is read as it grows."""
        self.name, self.state = row.id, "following"
        self._row, self._kinds = row, kinds
        self._growing = windows if row.start is None else None
        self._recordings, self._history, self._closed = recordings, history, closed
        self._unfinished: dict[str, Stillness] = {}
        self._complaint = ""

    def run(self) -> None:
        while not self._closed.is_set():
            before, self._unfinished = self._unfinished, {}
            began, busy = time.thread_time(), 0.0
            try:
                for clip, file, version in self._changed():
                    busy -= time.thread_time()
                    self._look_at(clip, file, version, before.get(clip.id))
                    busy += time.thread_time()
            except CaptionError as error:
                self._complain(f"{error}. It is still being followed")
            waiting = len(self._unfinished)
            self.state = (
                f"following, {waiting} being written" if waiting else "following"
            )
            # A large folder is listed less often, and so takes a twentieth of a core.
            listing = time.thread_time() - began - busy
            self._closed.wait(max(_POLL_SECONDS, 20 * listing))

    def _complain(self, text: str) -> None:
        if text != self._complaint:
            say(text)
        self._complaint = text

    def _find(self) -> Iterator[Clip]:
        """Raises `CaptionError` for a place that is missing, empty or unreadable."""
        row, place = self._row, str(local_file(self._row.path))
        if os.path.isfile(place):
            yield row
            return
        finder = ClipFinder(Path(os.devnull), ColumnChoices(media=self._kinds))
        for clip in finder.find(place):
            yield replace(clip, prompt=row.prompt, columns=row.columns)

    def _changed(self) -> Iterator[tuple[Clip, Path, FileVersion]]:
        for clip in self._find():
            if self._closed.is_set():
                return
            if file := local_file(clip.path):
                try:
                    version = FileVersion.of_status(file.stat())
                except OSError:
                    continue
                if not self._history.has_seen(clip.id, version):
                    yield clip, file, version

    def _look_at(
        self, clip: Clip, file: Path, version: FileVersion, still: Stillness | None
    ) -> None:
        is_video = media_of(clip.path, self._kinds) == "video"
        if still is None or still.version != version:
            still = Stillness(version)
            may_grow = is_video and self._growing and clip.id == self.name
            if may_grow and (ended := self._read_along(clip, file)):
                return self._history.see(clip.id, ended)
        if still.is_at_rest(file, writers.CLOSED_SECONDS):
            if still.is_cut is None:
                still.is_cut = not version.size or is_video and writers.looks_cut(clip)
            if not still.is_cut or still.seconds >= writers.CUT_SECONDS:
                self._recordings.add_whole(self.name, clip)
                return self._history.see(clip.id, version)
        self._unfinished[clip.id] = still

    def _read_along(self, clip: Clip, path: Path) -> FileVersion | None:
        """The version at which the file came to rest, if it can be read that way."""
        assert self._growing is not None
        try:
            with path.open("rb", buffering=0) as file:
                head = os.pread(file.fileno(), _HEAD_BYTES, 0)
                if not _can_be_read_as_it_grows(head):
                    return None
                tail: Any = _Tail(path, file, self._closed)
                with open_container(tail, probe=True) as container:
                    if (stream := largest_video(container)) is None:
                        return None
                    head = os.pread(file.fileno(), _HEAD_BYTES, 0)
                    track = track_of(stream)
                    if container.format.name.startswith(("mov", "matroska")):
                        track = track._replace(matrix=stated_matrix(head, stream))
                    packets = _packets(stream, tail)
                    self._recordings.add_packets(self._growing, clip, track, packets)
                return tail.ended_as or FileVersion.of_status(os.fstat(file.fileno()))
        except (av.FFmpegError, OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or error
            if not self._closed.is_set():
                self._complain(f"{self.name} cannot be read as it grows: {cause}")
            return None
