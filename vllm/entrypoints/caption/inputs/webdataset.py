# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""List the clips in a WebDataset shard, with their samples' texts as columns."""

import json
import tarfile
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any, cast

import regex as re
from msgspec.structs import replace

from ..job import CaptionError
from ..job.clip import Clip
from ..job.time_ranges import end_after, with_range
from ..storage.shards import as_member, member_path, open_shard, shard_version
from ..storage.versions import Versions
from .columns import ColumnChoices
from .tables import field_in

_TEXTS = ("caption", "cls", "text", "transcript", "txt")
_KEY = re.compile(r"(?:.*/)?[^/.]*", re.DOTALL)


def _stems(name: str) -> list[str]:
    """The name up to each dot in its last part. The first is its sample's key."""
    key = cast(re.Match[str], _KEY.match(name))[0]
    dots = (at for at in range(len(key), len(name)) if name[at] == ".")
    return [name[:at] for at in dots] or [key]


class _Samples:
    """Tells which texts belong to which clip, wherever they lie in the shard.

    A sample is all the members with one name up to the first dot. But names such as
    `b.v2.mp4` and `b.v2.txt` show that the dots are part of the names, and so keep
    the texts of `b.mp4` from other clips.
    """

    def __init__(self, names: Iterable[str], clips: list[str]) -> None:
        self._texts: dict[str, list[tuple[str, str]]] = defaultdict(list)
        for name in names:
            stem, _, part = name.rpartition(".")
            if part.lower() in ("json", *_TEXTS):
                self._texts[stem.lower()].append((stem, name))
        stems = list(map(_stems, clips))
        self._of_clips = {each[-1] for each in stems}
        self._keys = Counter(each[0] for each in stems)
        self._has_dots = any(len(s) > 1 and s[-1].lower() in self._texts for s in stems)

    def key_of(self, clip: str) -> str:
        stems = _stems(clip)
        return stems[-1] if self._has_dots and self._keys[stems[0]] > 1 else stems[0]

    def texts_of(self, clip: str) -> Iterator[str]:
        """Their names, with the one that fits best last."""
        stems = _stems(clip)
        for stem in stems:
            if self._has_dots and stem != stems[-1] and stem in self._of_clips:
                continue
            found = self._texts.get(stem.lower(), ())
            # Letter case counts only where it tells two clips apart.
            yield from (n for s, n in found if s != stem and s not in self._of_clips)
            yield from (n for s, n in found if s == stem)


def _cells(tar: tarfile.TarFile, name: str, member: tarfile.TarInfo) -> dict[str, Any]:
    part = name.rpartition(".")[2].lower()
    text = cast(IO[bytes], tar.extractfile(member)).read().decode("utf-8-sig")
    value = json.loads(text) if part == "json" else text.strip()
    return value if isinstance(value, dict) else {part: value}


def read_shard(
    path: str,
    choices: ColumnChoices,
    is_wanted: Callable[[str], bool],
    versions: Versions,
) -> Iterator[Clip]:
    """A shard's clips. None of their columns has a meaning by its name."""
    needed = [name for name in choices.named if name not in choices.path_names]
    missing, version = set(needed), shard_version(path, versions)
    with open_shard(path) as (tar, files):
        names = list(filter(is_wanted, files))
        samples = _Samples(files, names)
        for name in names:
            cells, fault = dict[str, Any](__key__=samples.key_of(name)), None
            try:
                for text in samples.texts_of(name) if needed or choices.keep else ():
                    cells |= _cells(tar, text, files[text])
            except ValueError as error:
                fault = f"The text or JSON beside it cannot be read: {error}"
            named = {n: cell for n in needed for cell in field_in(cells, n)}
            missing -= named.keys()
            columns = cells if "*" in choices.keep else {}
            columns = columns | {n: named.get(n) for n in choices.copied}
            id_, start, end, duration = (
                named.get(n or "")
                for n in (choices.id, choices.start, choices.end, choices.duration)
            )
            inner, held = member_path(path, name), files[name]
            clip = Clip(
                inner if id_ is None else str(id_),
                inner,
                fault=fault,
                columns=columns or None,
            )
            clip = as_member(clip, path, held.offset_data, held.size, version)
            try:
                yield with_range(
                    clip, start, end if duration is None else end_after(start, duration)
                )
            except ValueError as error:
                yield replace(clip, fault=f"Its time range is wrong: {error}")
    if missing:
        raise CaptionError(f"{path}: no sample has a column {min(missing)!r}")
