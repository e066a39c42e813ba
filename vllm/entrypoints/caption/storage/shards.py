# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Find the files in a tar archive, which are read where they lie."""

import posixpath
import tarfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import regex as re
from msgspec.structs import replace

from ..job import CaptionError
from ..job.clip import Clip
from ..job.file_version import FileVersion
from ..job.paths import is_unicode, is_url, without_query
from .bucket_paths import escaped
from .files import open_file
from .versions import Versions

_Index = tuple[FileVersion | None, dict[str, tuple[int, int]]]
"""A shard's version, and by path its members' offsets and sizes."""

_SHARD_IN_PATH = re.compile(r"(?i)\.tar(?=/)")


def _name(name: str) -> str:
    return posixpath.normpath(name).lstrip("/")


@contextmanager
def open_shard(
    path: str,
) -> Iterator[tuple[tarfile.TarFile, dict[str, tarfile.TarInfo]]]:
    """The archive, and by name the members that hold its files' bytes.

    They are what unpacking would leave, so of two with one name the last counts.
    """
    try:
        with open_file(path) as file, tarfile.open(fileobj=file, mode="r:") as tar:
            files, links = dict[str, tarfile.TarInfo](), dict[str, str]()
            for member in tar.getmembers():
                links.pop(name := _name(member.name), None)
                if member.isfile():
                    files[name] = member
                elif member.islnk():
                    files[name] = files[_name(member.linkname)]
                elif member.issym():
                    files.pop(name, None)
                    target = posixpath.join(posixpath.dirname(name), member.linkname)
                    links[name] = posixpath.normpath(target)
            # To `tarfile`, a damaged header looks like the end.
            file.seek(tar.offset)
            if file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                where = f"at byte {tar.offset}"
                raise tarfile.ReadError(f"it is damaged or cut short {where}")
            yield tar, files | {n: files[to] for n, to in links.items() if to in files}
    except (tarfile.TarError, KeyError) as error:
        raise CaptionError(f"{path} cannot be read as a plain tar: {error}") from None


def member_path(shard: str, name: str) -> str:
    """A member's path: the shard's, with its own name before any query."""
    name = name if is_unicode(name) else ascii(name)[1:-1]
    place = without_query(shard)
    return f"{place}/{escaped(name) if is_url(shard) else name}{shard[len(place) :]}"


def shard_version(shard: str, versions: Versions) -> FileVersion | None:
    """Its version. Taken before its members are listed, it shows if they move."""
    with suppress(OSError):
        return versions.of(Clip(shard, shard))
    return None


class Members:
    """Finds the members that are known only by their paths, as an output's are."""

    def __init__(self, versions: Versions | None = None) -> None:
        self._versions, self._lock = versions or Versions(), threading.Lock()
        self._shards: dict[str, _Index] = {}

    def _index(self, shard: str) -> _Index:
        version = shard_version(shard, self._versions)
        # It may be a folder, or be gone. Opening the clip will tell.
        with (
            suppress(CaptionError, OSError, ValueError),
            open_shard(shard) as (_, files),
        ):
            places = {n: (m.offset_data, m.size) for n, m in files.items()}
            return version, {member_path(shard, n): at for n, at in places.items()}
        return None, {}

    def locate(self, clip: Clip) -> Clip:
        """The clip with its place in its shard, or as it is if it lies in none."""
        place = without_query(clip.path)
        for found in () if clip.stored_in else _SHARD_IN_PATH.finditer(place):
            shard = place[: found.end()] + clip.path[len(place) :]
            with self._lock:
                if shard not in self._shards:
                    self._shards[shard] = self._index(shard)
            version, members = self._shards[shard]
            if at := members.get(clip.path):
                return as_member(clip, shard, *at, version)
        return clip


def as_member(
    clip: Clip, shard: str, offset: int, size: int, version: FileVersion | None
) -> Clip:
    """The clip as these bytes of a shard that has this version."""
    return replace(
        clip,
        stored_in=(shard, offset, size),
        version=None if version is None else str(version._replace(size=size)),
        fault=clip.fault or (None if size else "The file is empty"),
    )
