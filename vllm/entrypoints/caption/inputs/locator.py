# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Find the file that a manifest's row means."""

import os
import posixpath
from collections.abc import Sequence
from functools import lru_cache
from itertools import repeat
from pathlib import Path
from urllib.parse import quote

import regex as re

from ..job.paths import clip_path, is_url
from ..storage.bucket_paths import escaped, in_bucket

# Without these, a name on a line of its own can be read in only one way.
_ODD_CHARACTERS = '\\\0"\t\r'
STREAM_STARTS = ("rtsp://", "rtsps://", "rtmp://", "rtmps://")
_URL_STARTS = ("https://", "http://", "s3://", "gs://", "az://", *STREAM_STARTS)


class Locator:
    """Turns a manifest's names into paths, beside it or else in the working folder.

    A million rows cannot each ask the disk, so only a doubtful one does.
    """

    def __init__(self, folder: Path, encoding: str = "utf-8") -> None:
        self._folder, self._encoding = folder, encoding
        self._is_utf = encoding.startswith("utf")
        is_here = os.path.samefile(folder, ".")
        self._names_here = frozenset(() if is_here else os.listdir())
        self._prefix = lru_cache(4096)(self._prefix_of)
        self._goes_up = ".." in folder.parts
        self._root, self._here = self._prefix_of(""), clip_path("x")[:-1]

    def _prefix_of(self, inner: str) -> str:
        return clip_path(os.path.join(self._folder, inner, "x"))[:-1]

    def locate(self, name: str) -> str:
        """The path or URL as it is stored. Raises `ValueError` if it can be neither."""
        path = self._locate(name)
        file, mark, rest = name.strip().partition("#track=")
        if not (file and mark) or is_url(file) or os.path.lexists(path):
            return path
        # Only a URL can name a track.
        path = self._locate(file)
        return f"{path if is_url(path) else Path(path).as_uri()}{mark}{rest}"

    def _locate(self, name: str) -> str:
        return (self.locate_plain([name]) or [clip_path(self._search(name))])[0]

    def locate_plain(self, names: Sequence[str]) -> Sequence[str] | None:
        """The same for many names, or None unless all are of one simple kind."""
        text = "\n".join(["", *names, ""])
        if text.count("\n") != len(names) + 1:
            return None
        if not text.isascii() and not (self._is_utf and "".join(names).isprintable()):
            return None
        if any(odd in text for odd in _ODD_CHARACTERS):
            return None
        if list(map(str.strip, names)) != list(names):
            return None
        if ":" in text and all(map(str.startswith, names, repeat(_URL_STARTS))):
            return names
        if "#" in text and "#track=" in text:
            return None
        is_absolute = text.startswith("\n/")
        if is_absolute and text.count("\n/") != len(names):
            return None
        # No part of any name may be empty, or begin with a dot.
        parts = text.replace("\n/", "/") if is_absolute else text
        parts = parts.replace("\n", "/")
        if "//" in parts or "/." in parts or ("~" in text and "\n~" in text):
            return None
        if is_absolute:
            return names
        tops = {name.partition("/")[0] for name in names} if self._names_here else set()
        if not self._names_here.isdisjoint(tops):
            beside = (os.path.lexists(self._root + top) for top in tops)
            if not tops <= self._names_here or self._root[0] != "/" or any(beside):
                return None
            paths = [self._here + name for name in names]
        elif self._goes_up:
            halves = (name.rpartition("/") for name in names)
            paths = [self._prefix(inner) + rest for inner, _, rest in halves]
        else:
            root = self._root
            return [root + name for name in names] if root[0] == "/" else None
        # In a folder whose name is not UTF-8, a path is stored as a `file:` URL.
        return paths if all(path[0] == "/" for path in paths) else None

    def _search(self, name: str) -> str:
        """The file that a doubtful name means.

        Spaces, quotes and backslashes go only if no file's name has them. So do bytes
        that are not UTF-8, which `find` lists as they are.
        """
        if "\0" in name:
            raise ValueError("its path has a NUL character")
        as_listed = os.fsdecode(name.encode(self._encoding, "replace"))
        for spelling in (name, as_listed):
            if os.path.lexists(path := os.path.join(self._folder, spelling)):
                return path
            if os.path.lexists(spelling):
                return spelling
        name = name.strip().strip('"')
        if is_url(name):
            return name
        if re.match(r"[A-Za-z]:[\\/]|\\\\", name):
            raise ValueError(f"{name} is on a Windows drive. Use relative paths")
        name = os.path.expanduser(name.replace("\\", "/"))
        path = os.path.join(self._folder, name)
        return name if os.path.lexists(name) and not os.path.lexists(path) else path


class RemoteLocator(Locator):
    """Turns the names in a manifest at a URL into URLs beside it."""

    def __init__(self, manifest: str) -> None:
        super().__init__(Path())
        self._scheme, _, rest = manifest.partition("?")[0].partition("://")
        self._host, _, path = rest.partition("/")
        self._inner = posixpath.dirname(f"/{path}")
        self._quote = escaped if in_bucket(manifest) else quote

    def _locate(self, name: str) -> str:
        name = name.strip().strip('"')
        if is_url(name) or re.match(r"/|[A-Za-z]:[\\/]|\\\\", name):
            return clip_path(self._search(name))
        path = posixpath.join(self._inner, self._quote(name.replace("\\", "/")))
        return f"{self._scheme}://{self._host}{posixpath.normpath(path)}"

    def locate_plain(self, names: Sequence[str]) -> Sequence[str] | None:
        paths = super().locate_plain(names)
        return paths if paths is names else None
