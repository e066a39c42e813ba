# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Tell a file that is still being written from one that is whole."""

import errno
import fcntl
import os
import signal
import time
from functools import lru_cache

import psutil

from vllm.multimodal.video_decoders.outlines.shared_index import source_index
from vllm.multimodal.video_decoders.planning.index import VideoIndex

from ..job.clip import Clip
from ..job.file_version import FileVersion
from ..storage.files import open_clip

CLOSED_SECONDS = 2.0
"""How long a file must stay as it is once no program has it open for writing."""
UNKNOWN_SECONDS = 30.0
"""The same, where the system cannot tell whether one has."""
CUT_SECONDS = 60.0
"""The same, for a video whose own structure says that there is more to come."""

# Writers on other machines are not known to this one.
_SHARED = ("9p", "beegfs", "ceph", "cifs", "fuse", "gpfs", "lustre", "nfs", "smb")
_SHARED_TOO = ("virtiofs", "wekafs")


@lru_cache(1024)
def _is_shared(folder: str) -> bool:
    place = os.path.join(os.path.realpath(folder), "")
    kinds = {
        mount.mountpoint: mount.fstype
        for mount in psutil.disk_partitions(all=True)
        if place.startswith(os.path.join(mount.mountpoint, ""))
    }
    return bool(kinds) and kinds[max(kinds, key=len)].startswith(_SHARED + _SHARED_TOO)


def has_writer(file: os.PathLike[str]) -> bool | None:
    """Whether a program has the file open for writing. None if that is not known.

    Linux refuses a lease on such a file. It answers only the file's owner, and root.
    """
    if _is_shared(os.path.dirname(os.path.realpath(file))):
        return None
    try:
        opened = os.open(file, os.O_RDONLY | os.O_NONBLOCK)
    except OSError:
        return None
    try:
        # A writer who came meanwhile would end this process with SIGIO.
        fcntl.fcntl(opened, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(opened, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        fcntl.fcntl(opened, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    except OSError as error:
        return True if error.errno == errno.EAGAIN else None
    finally:
        os.close(opened)
    return False


def looks_cut(clip: Clip) -> bool:
    """Whether a video cannot be opened, or ends before its container says it does."""
    try:
        with open_clip(clip) as source:
            index = source_index(source)
    except (OSError, ValueError):
        return True
    return isinstance(index, VideoIndex) and index.timeline.findings.is_cut


class Stillness:
    """How long one version of a file has been seen to stay as it is."""

    def __init__(self, version: FileVersion) -> None:
        self.version, self._since = version, time.monotonic()
        self.is_cut: bool | None = None

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._since

    def is_at_rest(self, file: os.PathLike[str], closed_seconds: float) -> bool:
        if self.seconds < closed_seconds:
            return False
        is_open = has_writer(file)
        return self.seconds >= UNKNOWN_SECONDS if is_open is None else not is_open
