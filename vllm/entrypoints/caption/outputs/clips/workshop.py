# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Cut samples' clips on all cores, from the files that their lines describe."""

import math
import tempfile
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from vllm.multimodal.loading.context import current_context, using
from vllm.multimodal.loading.waits import Deadline
from vllm.utils.media_fragments import TimeRange
from vllm.utils.torch_utils import available_cpu_count

from ...job.clip import Clip
from ...job.credentials import without_credentials
from ...job.file_version import FileVersion
from ...job.paths import tracks_in
from ...job.progress import progress_bar, say
from ...job.record import Record
from ...job.time_ranges import with_range
from ...storage.files import open_clip, why_unreadable
from ...storage.shards import Members
from ...storage.versions import Versions
from ..cutting.cutter import Cutter
from .samples import Made, Sample, Samples, asked_range

Locate = Callable[[Record], Clip | None]
"""Gives the input that tells where a line's file can be read now."""

_MOST_FAILURES_SHOWN = 20


class _Camera(NamedTuple):
    clip: Clip
    """Where its file is now, and its stretch of that."""

    has_moved: bool
    version: FileVersion | None
    """The one that the line describes."""


def _clip_at(path: str) -> Clip:
    """A path may name some bytes of another file."""
    with suppress(ValueError):
        return with_range(Clip(path, path))
    return Clip(path, path)


def _cameras(line: Record, located: Clip | None) -> list[_Camera]:
    paths, offsets = line.views or {"": line.path}, line.view_offsets or {}
    first = next(iter(paths))
    versions = {**(line.view_versions or {}), first: line.file_version}
    places = {view.name: view for view in located and located.views or ()}
    cameras = []
    for name, path in paths.items():
        clip, offset = _clip_at(path), offsets.get(name, 0)
        if place := located if name == first else places.get(name):
            clip.path, clip.stored_in = place.path, place.stored_in
        clip.start, clip.end = (
            None if time is None else max(0.0, round(time + offset, 3))
            for time in asked_range(line)
        )
        has_moved = path != without_credentials(clip.path)
        cameras.append(_Camera(clip, has_moved, FileVersion.parse(versions.get(name))))
    return cameras


class Workshop:
    """A sample that cannot be cut is reported and counted, and the others go on."""

    def __init__(self, locate: Locate) -> None:
        self._locate, self._versions = locate, Versions()
        self._members = Members(self._versions)
        self._folder = tempfile.TemporaryDirectory()
        self._cores, self._stop = available_cpu_count(), Deadline()
        # Some wait for their files.
        self._pool = ThreadPoolExecutor(self._cores + 2)
        self.counts = Counter[str]()
        """How many samples were `copied` and `encoded`, and how many `failed`."""

    def close(self) -> None:
        self._stop.cancel()
        self._pool.shutdown(cancel_futures=True)
        self._folder.cleanup()

    def _is_same(self, clip: Clip, camera: _Camera) -> bool:
        if (then := camera.version) is None:
            return True
        if then.differs_in_size(now := self._versions.of(clip)):
            return False
        if then.sample:
            return then.sample == self._versions.sample(clip, then.size)
        # A copy in another place has a stamp of its own.
        return then.is_like(now) or camera.has_moved

    def _cut(self, cutter: Cutter, camera: _Camera, to: Path) -> bool:
        clip = self._members.locate(camera.clip)
        wanted = TimeRange(clip.start or 0, clip.end or math.inf)
        stoppable = replace(current_context(), deadline=self._stop)
        with using(stoppable), open_clip(clip) as source:
            # An open file is refused if it changes, so this holds to the end.
            if not self._is_same(clip, camera):
                raise OSError(None, "The file has changed since it was captioned")
            return cutter.cut(source, tracks_in(clip.path), wanted, to)

    def make(
        self,
        samples: Samples,
        keys: Sequence[str],
        deliver: Callable[[Made], None] = lambda _: None,
    ) -> Iterator[Made]:
        """Cut them, and give them in order. `deliver` gets each on its own thread."""
        cutter = Cutter(max(1, self._cores // max(1, len(keys))))

        def work(sample: Sample, cameras: list[_Camera]) -> Made | str:
            files = sample.files_in(Path(self._folder.name))
            try:
                copied = list(map(partial(self._cut, cutter), cameras, files.values()))
            # One odd file must not cost the whole set.
            except Exception as error:
                for file in files.values():
                    file.unlink(missing_ok=True)
                return why_unreadable(error)
            deliver(made := Made(sample, files, all(copied)))
            return made

        def begun() -> Iterator[tuple[Sample, Future[Made | str]]]:
            ahead = deque[tuple[Sample, Future[Made | str]]]()
            for sample in map(samples.__getitem__, keys):
                cameras = _cameras(sample.lines[0], self._locate(sample.lines[0]))
                ahead.append((sample, self._pool.submit(work, sample, cameras)))
                if len(ahead) > 4 * self._cores:
                    yield ahead.popleft()
            yield from ahead

        for sample, future in progress_bar("Cutting", " clips", len(keys), begun()):
            if isinstance(made := future.result(), str):
                self.counts["failed"] += 1
                if self.counts["failed"] <= _MOST_FAILURES_SHOWN:
                    say(f"No clip for {sample.fields['id']}: {made}")
            else:
                self.counts["copied" if made.is_copied else "encoded"] += 1
                yield made
