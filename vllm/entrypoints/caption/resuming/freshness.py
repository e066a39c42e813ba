# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Whether a stored line still describes its clip's file.

A file at the line's own path is the same unless its size has changed, or its stamp
has and no sample shows the same bytes. One at another path, or behind another token,
is the same unless something that can be learnt of the two tells them apart.
"""

import os
import resource
from concurrent.futures import Executor
from enum import Enum, auto
from itertools import chain

import numpy as np
import numpy.typing as npt

from ..job.clip import Clip
from ..job.credentials import token_of, without_credentials
from ..job.file_version import FileVersion, size_and_stamp
from ..job.paths import local_file
from ..job.time_ranges import with_range
from ..outputs.briefs import Brief
from ..storage.shards import Members
from ..storage.versions import Versions, is_local
from .clip_list import Rows
from .ledger import Ledger

_FEW = 8


class Verdict(Enum):
    SAME = auto()
    CHANGED = auto()
    """The file has been written since, so the line is outdated."""
    OTHER = auto()
    """The line is of another file, for which it may well still hold."""
    UNKNOWN = auto()
    """It may be of another file, but a host that could tell does not answer."""


class Unchanged:
    """Finds, many at a time, the lines that `Freshness` would pass at first sight."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger

    def among(
        self, lines: list[Brief], rows: Rows, pool: Executor
    ) -> npt.NDArray[np.bool_]:
        """For lines that have the paths of the clips in these rows."""
        listed, tokens = self._ledger.listed_versions(rows), self._ledger.tokens(rows)
        verdicts, local = np.ones(len(lines), bool), []
        for at, line in enumerate(lines):
            if (version := line.file_version) is None:
                continue
            if version[-1:] != ":" and hash(version.rpartition(":")[2]) != tokens[at]:
                verdicts[at] = False
            elif listed[at]:
                verdicts[at] = listed[at] == hash(size_and_stamp(version))
            elif line.path[:1] == "/":
                local.append(at)
            elif line.path[:5] == "file:":
                verdicts[at] = False
        verdicts[local] = _on_disk([lines[at] for at in local], pool)
        return verdicts


def _on_disk(lines: list[Brief], pool: Executor) -> list[bool]:
    """Whether each line's file has its size and time.

    Threads pay only while `stat` waits for a disk or a network, which a few files tell.
    """
    waits = resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw
    verdicts = _have_same_status(lines[:_FEW])
    if resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw - waits < _FEW:
        return verdicts + _have_same_status(lines[_FEW:])
    parts = (lines[at : at + _FEW] for at in range(_FEW, len(lines), _FEW))
    return verdicts + list(chain.from_iterable(pool.map(_have_same_status, parts)))


def _have_same_status(lines: list[Brief]) -> list[bool]:
    verdicts = []
    for line in lines:
        try:
            status = os.stat(line.path)
        except (OSError, ValueError):
            verdicts.append(True)
        else:
            start = f"{status.st_size}:{status.st_mtime_ns}:"
            verdicts.append((line.file_version or "").startswith(start))
    return verdicts


class Freshness:
    """Compares lines with the clips that have their ids or their paths."""

    def __init__(self) -> None:
        self._versions = Versions()
        self._members = Members(self._versions)

    def at_a_glance(self, line: Brief, clip: Clip) -> Verdict | None:
        """The verdict if `stat` and the listing give it. Otherwise call `look`."""
        then, now = (
            FileVersion.parse(line.file_version),
            FileVersion.parse(clip.version),
        )
        if is_here := is_local(clip):
            try:
                now = self._versions.of(clip)
            except OSError:
                return Verdict.SAME  # Its line is all that is left of it.
        if line.path != without_credentials(clip.path):
            if then and now and then.differs_in_size(now):
                return Verdict.OTHER
            was_moved = is_here and now and (then is None or then.is_like(now))
            return Verdict.SAME if was_moved and _is_gone(line.path) else None
        if then and then.token and then.token != token_of(clip.path):
            return None
        if not (then and now) or then.is_like(now):
            return Verdict.SAME
        return None if then.size == now.size and then.sample else Verdict.CHANGED

    def look(self, line: Brief, clip: Clip) -> Verdict:
        """Ask the hosts, and read samples. Several threads may do so at once."""
        then = FileVersion.parse(line.file_version)
        try:
            if line.path != without_credentials(clip.path):
                is_same = self._has_moved(then, line.path, clip)
                return Verdict.SAME if is_same else Verdict.OTHER
            assert then is not None
            if then.token:
                return Verdict.SAME if then.is_like(self._now(clip)) else Verdict.OTHER
            is_same = then.sample == self._versions.sample(clip, then.size)
            return Verdict.SAME if is_same else Verdict.CHANGED
        except OSError:
            return Verdict.UNKNOWN

    def _now(self, clip: Clip) -> FileVersion:
        return FileVersion.parse(clip.version) or self._versions.of(clip)

    def _has_moved(self, then: FileVersion | None, old_path: str, clip: Clip) -> bool:
        """Whether the file that was at `old_path` is the clip's."""
        now = self._now(clip) if then else None
        if then and now:
            if then.differs_in_size(now):
                return False
            if then.sample and (is_local(clip) or not _is_gone(old_path)):
                return then.sample == self._versions.sample(clip, now.size)
            if then.sample or (then.stamp and then.stamp == now.stamp):
                return True
        try:
            old = self._members.locate(with_range(Clip(old_path, old_path)))
            left = self._now(old)
        except (OSError, ValueError):
            return True  # That is how a move leaves it.
        if then and then.differs_in_size(left):
            return True  # What lies there now is not the line's file.
        now = now or self._now(clip)
        if left.differs_in_size(now):
            return False
        size = max(left.size, now.size)
        return self._versions.sample(old, size) == self._versions.sample(clip, size)


def _is_gone(path: str) -> bool:
    """Whether it was a local file, and neither it nor a shard with it is there."""
    if (file := local_file(path)) is None:
        return False
    try:
        file.stat()
    except (OSError, ValueError) as error:
        return isinstance(error, FileNotFoundError)
    return False
