# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Turn the command's inputs into clips."""

import glob
import os
from collections import Counter, deque
from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import lru_cache
from itertools import chain
from pathlib import Path
from urllib.parse import unquote

import bracex
import regex as re

from ..job import CaptionError
from ..job.clip import Clip
from ..job.file_version import FileVersion
from ..job.media import SUFFIXES
from ..job.paths import clip_path, is_url, local_file, names_a_part, without_query
from ..job.time_ranges import with_range
from ..storage.bucket_folders import is_object, objects_under
from ..storage.bucket_paths import in_bucket
from ..storage.files import why_unreadable
from ..storage.shards import Members
from ..storage.versions import Versions
from .columns import ColumnChoices
from .lerobot import INFO, BadDataSet, DataSet, is_data_set
from .locator import STREAM_STARTS
from .manifests import (
    MANIFEST_SUFFIXES,
    STANDARD_INPUT,
    ManifestReader,
    kind_of,
    suffix_of,
)
from .views import add_views, cameras_among_tracks
from .webdataset import read_shard

_NUMBERED = re.compile(r"\{\d+\.\.\d+\}")
_PLURALS = {"video": "videos", "image": "images", "audio": "audio files"}
_OTHER_TABLES = (".json", ".ods", ".xls", ".xlsx")
_ARCHIVES = (".7z", ".rar", ".zip")
_LISTS_OF_CLIPS = (".parquet", ".tar", ".jsonl", ".csv", ".tsv")
# File systems and storage boxes keep bins, snapshots and previews in these.
_SYSTEM_FOLDERS = (
    *("#recycle", "#snapshot", "$recycle.bin", "@eadir", "@recycle", "__macosx"),
    *("@recently-snapshot", "lost+found", "system volume information", "~snapshot"),
)


def _clip(name: str) -> Clip:
    path = clip_path(name)
    try:
        if "#" not in path:
            return Clip(path, path)
        first, *_ = (cameras := cameras_among_tracks(path) or {"": path}).values()
        add_views(clip := with_range(Clip(first, first)), cameras, None, Members())
        return clip
    except ValueError as error:
        raise CaptionError(f"{name}: {error}") from None


def _is_hidden(folder: str) -> bool:
    return folder.startswith(".") or folder.lower() in _SYSTEM_FOLDERS


def _advice(given: str, skipped: Counter[str]) -> str:
    """How to name a folder's tables or shards, which a search passes over."""
    suffix = next((kind for kind in _LISTS_OF_CLIPS if skipped[kind]), None)
    if suffix is None or "*" in given:
        return ""
    return f". To read its {suffix} files, name '{given.rstrip('/')}/**/*{suffix}'"


class ClipFinder:
    """Lists the clips in files, folders, globs, URLs, manifests and shards."""

    def __init__(self, output: Path, choices: ColumnChoices | None = None) -> None:
        self._output = output
        choices = choices or ColumnChoices()
        self._choices = choices
        self._suffixes = frozenset().union(*(SUFFIXES[kind] for kind in choices.media))
        self.wanted = " or ".join(_PLURALS[kind] for kind in choices.media)
        self._versions = Versions()
        self.manifests = ManifestReader(choices)
        self.skipped = Counter[str]()
        """Files in folders and globs that are not named as it wants, by suffix."""
        self.skipped_folders = Counter[str]()
        """Folders that were not searched, by cause."""
        self._spellings: dict[str, str] = {}
        """The name under which each real folder was first reached."""

    def find(self, given: str) -> Iterator[Clip]:
        if _NUMBERED.search(given) and not os.path.lexists(given):
            return chain.from_iterable(map(self._find, bracex.iexpand(given, limit=0)))
        return self._find(given)

    def _find(self, given: str) -> Iterator[Clip]:
        repeats, skipped = self.skipped_folders["reached twice"], self.skipped.copy()
        try:
            if given == STANDARD_INPUT:
                clips = self.manifests.read(given)
            elif in_bucket(given) and "#" not in given:
                clips = self._stored(given)
            elif is_url(given):
                clips = self._at_url(given)
            elif os.path.lexists(given):
                clips = self._named(given)
            elif glob.has_magic(given):
                clips = self._matching(given)
            else:
                raise CaptionError(f"{given}: no such file or folder")
            if first := next(clips, None):
                yield first
                yield from clips
            elif repeats == self.skipped_folders["reached twice"]:
                advice = _advice(given, self.skipped - skipped)
                raise CaptionError(f"{given}: no {self.wanted} found{advice}")
        except OSError as error:
            name, cause = error.filename or given, why_unreadable(error)
            raise CaptionError(f"{name}: {cause}") from None

    def _at_url(self, url: str) -> Iterator[Clip]:
        file = local_file(url)
        return self._by_kind(url if file is None or "#" in url else str(file))

    def _stored(self, url: str) -> Iterator[Clip]:
        """An object, a folder, or a pattern. Only the names are fetched."""
        if "*" in url:
            folder = url[: url.rindex("/", 0, url.index("*"))]
            pattern = url[len(folder) + 1 :].replace("[", "[[]").replace("**/", "*")
        elif kind_of(url) in (*MANIFEST_SUFFIXES, ".tar") or is_object(url):
            yield from self._at_url(url)
            return
        else:
            folder, pattern = url.rstrip("/"), "*"
        names_a_kind, hidden = suffix_of(pattern)[1:].isalnum(), set[tuple[str, ...]]()
        data_set, skipped = None, self.skipped.copy()
        for name, version in objects_under(folder):
            if not fnmatchcase(name, pattern) or data_set and name.startswith(data_set):
                continue
            *folders, _ = unquote(name).split("/")
            if any(map(_is_hidden, folders)):
                depth = list(map(_is_hidden, folders)).index(True)
                hidden.add(tuple(folders[: depth + 1]))
            # A listing is in order, so this comes before a data set's `videos`.
            elif f"/{name}".endswith(f"/{INFO}") and self._is_data_set(
                root := f"{folder}/{name.removesuffix(INFO)}"
            ):
                data_set = name.removesuffix(INFO)
                yield from self._episodes(root, is_named=not data_set)
                if not data_set:
                    self.skipped = skipped
                    return
            elif names_a_kind or self._is_wanted(name):
                yield from self._by_kind(f"{folder}/{name}", version)
        self.skipped_folders += Counter(hidden=len(hidden))

    def _named(self, name: str) -> Iterator[Clip]:
        path = Path(name)
        if path.is_dir():
            return self._within(name)
        if path.exists() and self._output.exists() and path.samefile(self._output):
            raise CaptionError(f"{name} is both an input and the output")
        return self.manifests.read(name) if path.is_fifo() else self._by_kind(name)

    def _by_kind(self, name: str, version: FileVersion | None = None) -> Iterator[Clip]:
        if (is_url(name) and names_a_part(name)) or name.startswith(STREAM_STARTS):
            return iter([_clip(name)])
        if (suffix := kind_of(name)) in _OTHER_TABLES:
            raise CaptionError(f"{name}: save this manifest as CSV, JSONL or Parquet")
        if suffix in _ARCHIVES:
            raise CaptionError(f"{name}: unpack this archive first")
        if suffix in (".tar", ".tgz"):
            return self._shard(clip_path(name))
        if suffix in MANIFEST_SUFFIXES:
            return self.manifests.read(name)
        clip = _clip(name)
        clip.version = None if version is None else str(version)
        return iter([clip])

    def _shard(self, path: str) -> Iterator[Clip]:
        if suffix_of(without_query(path)) != ".tar":
            raise CaptionError(f"{path}: decompress this shard, to read it in place")
        return read_shard(path, self._choices, self._is_wanted, self._versions)

    def _is_data_set(self, root: str) -> bool:
        return "video" in self._choices.media and is_data_set(root)

    def _episodes(self, root: str, is_named: bool) -> Iterator[Clip]:
        """A bad data set that was only come upon fails alone, as a bad video does."""
        try:
            yield from DataSet(root, self._choices).episodes()
        except BadDataSet as error:
            if is_named:
                raise
            yield Clip(clip_path(root.rstrip("/")), "", fault=str(error))

    def _matching(self, pattern: str) -> Iterator[Clip]:
        # `*.bin` asks for those files; `*` does not ask for the notes among clips.
        names_a_kind = suffix_of(pattern)[1:].isalnum()
        unnamed = set(_SYSTEM_FOLDERS).difference(pattern.lower().split("/"))
        is_new = lru_cache(1024)(self._is_new)

        @lru_cache(1024)
        def is_linked(folder: str) -> bool:
            return os.path.realpath(folder) != os.path.abspath(folder)

        def rank(name: str) -> tuple[bool, str]:
            folder = name if os.path.isdir(name) else os.path.dirname(name)
            return is_linked(folder), name

        for name in sorted(glob.iglob(pattern, recursive=True), key=rank):
            if unnamed.intersection(name.lower().split("/")):
                continue
            if os.path.isdir(name):
                yield from self._within(name)
            elif is_new(os.path.dirname(name)) and (
                names_a_kind or self._is_wanted(name)
            ):
                yield from self._named(name)

    def _is_new(self, folder: str) -> bool:
        """False if the folder has been reached under another name."""
        name = os.path.abspath(folder)
        if self._spellings.setdefault(os.path.realpath(folder), name) == name:
            return True
        self.skipped_folders["reached twice"] += 1
        return False

    def _within(self, folder: str) -> Iterator[Clip]:
        # Links come last, so that a clip is known by its own folder if it can be.
        tops = deque([folder])
        while tops:
            yield from self._walk(top := tops.popleft(), tops, top == folder)

    def _walk(
        self, folder: str, links: deque[str], is_named: bool = False
    ) -> Iterator[Clip]:
        if not self._is_new(folder):
            return
        with os.scandir(folder) as listing:
            entries = sorted(listing, key=lambda entry: entry.name)
        if any(entry.name == "meta" for entry in entries) and self._is_data_set(folder):
            yield from self._episodes(folder, is_named)
            return
        for entry in entries:
            is_link = entry.is_symlink()
            if not (os.path.isdir(entry) if is_link else entry.is_dir()):
                if self._is_wanted(entry.name):
                    yield _clip(entry.path)
            elif _is_hidden(entry.name):
                self.skipped_folders["hidden"] += 1
            elif is_link:
                links.append(entry.path)
            else:
                yield from self._walk(entry.path, links)

    def _is_wanted(self, path: str) -> bool:
        # macOS keeps a file's attributes in `._NAME` on foreign disks.
        is_attributes = os.path.basename(path).startswith("._")
        kind = "._*" if is_attributes else suffix_of(path)
        if kind not in self._suffixes:
            self.skipped[kind or "no extension"] += 1
        return kind in self._suffixes
