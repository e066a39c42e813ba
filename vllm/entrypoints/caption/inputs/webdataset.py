# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""List the clips in a WebDataset shard, which stay where they are."""

import json
import posixpath
import re
import tarfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import groupby
from typing import Any

from ..job import CaptionError
from ..job.clip import Clip
from ..job.paths import is_unicode, is_url, without_query
from ..job.time_ranges import with_range
from ..storage.buckets import escaped
from ..storage.files import open_file
from .columns import ColumnChoices
from .tables import column_key

_TEXTS = ("caption", "cls", "text", "transcript", "txt")
_SAMPLE = re.compile(r"((?:.*/)?[^/.]*)\.?(.*)", re.DOTALL)


def _key_and_part(member: tarfile.TarInfo) -> tuple[str, str]:
    """A sample's files have one name up to its first dot, and follow each other."""
    found = _SAMPLE.fullmatch(posixpath.normpath(member.name))
    assert found is not None
    return found[1], found[2]


def _cells(tar: tarfile.TarFile, sample: Iterable[tarfile.TarInfo]) -> dict[str, Any]:
    cells = {}
    for member in sample:
        cells["__key__"], part = _key_and_part(member)
        if part in ("json", *_TEXTS) and (file := tar.extractfile(member)):
            text = file.read().decode("utf-8-sig")
            value = json.loads(text) if part == "json" else text.strip()
            cells |= value if isinstance(value, dict) else {part: value}
    return cells


def _samples(path: str) -> Iterator[tuple[tarfile.TarFile, list[tarfile.TarInfo]]]:
    with open_file(path) as file, tarfile.open(fileobj=file, mode="r:") as tar:
        members = [m for m in tar.getmembers() if m.isfile() or m.islnk()]
        # To `tarfile`, a damaged header looks like the end.
        file.seek(tar.offset)
        if file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise tarfile.ReadError(f"it is damaged or cut short at byte {tar.offset}")
        for _, sample in groupby(members, lambda member: _key_and_part(member)[0]):
            yield tar, list(sample)


def _member_path(shard: str, name: str) -> str:
    """Behind a query, the name would be taken for a part of the signature."""
    name = name if is_unicode(name) else ascii(name)[1:-1]
    place = without_query(shard)
    return f"{place}/{escaped(name) if is_url(shard) else name}{shard[len(place) :]}"


def read_shard(
    path: str, choices: ColumnChoices, is_wanted: Callable[[str], bool]
) -> Iterator[Clip]:
    """A sample's JSON and text are its columns. None has a meaning by its name."""
    needed = [name for name in choices.named if name != choices.path]
    missing = set(needed)
    try:
        for tar, sample in _samples(path):
            cells, fault = {}, None
            try:
                cells = _cells(tar, sample) if needed or choices.keep else {}
            except ValueError as error:
                fault = f"The text or JSON beside it cannot be read: {error}"
            by_key = {column_key(name): value for name, value in cells.items()}
            named = {name: by_key.get(column_key(name)) for name in needed}
            missing -= {name for name in needed if column_key(name) in by_key}
            columns = {
                n: named[n] for n in (*choices.keep, *choices.quoted) if n != "*"
            }
            columns = (cells if "*" in choices.keep else {}) | columns
            id_, *times = (
                named.get(n or "") for n in (choices.id, choices.start, choices.end)
            )
            for member in filter(lambda member: is_wanted(member.name), sample):
                held = tar.getmember(member.linkname) if member.islnk() else member
                name = posixpath.normpath(member.name).lstrip("/")
                inner = _member_path(path, name)
                clip = Clip(
                    inner if id_ is None else str(id_),
                    inner,
                    fault=fault if held.size else "The file is empty",
                    columns=columns or None,
                    stored_in=(path, held.offset_data, held.size),
                )
                try:
                    yield with_range(clip, *times)
                except ValueError as error:
                    yield replace(clip, fault=f"Its time range is wrong: {error}")
    except (tarfile.TarError, KeyError) as error:
        raise CaptionError(f"{path} cannot be read as a plain tar: {error}") from None
    if missing:
        raise CaptionError(f"{path}: no sample has a column {min(missing)!r}")


def in_their_shards(clips: Sequence[Clip]) -> list[Clip]:
    """Find the members that are known only by their paths, as an output's are."""

    def shard_of(clip: Clip) -> str | None:
        place = without_query(clip.path)
        found = None if clip.stored_in else re.match(r"(?is).*?\.tar(?=/)", place)
        return found and found[0] + clip.path[len(place) :]

    wanted, members = {clip.path for clip in clips}, {}
    for shard in set(filter(None, map(shard_of, clips))):
        # It may be a folder, or be gone. Opening the clip will tell.
        with suppress(CaptionError, OSError, ValueError):
            for member in read_shard(shard, ColumnChoices(), lambda _: True):
                if member.path in wanted:
                    members[member.path] = member
    return [members.get(clip.path, clip) for clip in clips]
