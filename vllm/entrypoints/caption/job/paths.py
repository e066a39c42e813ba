# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Tell files from URLs, and spell a path in the one way that is stored."""

import os
from pathlib import Path
from urllib.parse import unquote_to_bytes

import regex as re

from vllm.utils.media_fragments import tracks_of

_URL = re.compile(r"[a-z][a-z0-9+.-]+://", re.IGNORECASE)
_HOST = re.compile(r"([^/]+://)(?:[^/?#]*@)?([^/?#]*)")


_PART = re.compile(r"#(?:[^#]*&)?(?:(?:t|bytes)=[^#/]*|track=[^#]*)$")


def is_url(text: str) -> bool:
    return _URL.match(text) is not None


def names_a_part(url: str) -> bool:
    """Whether it ends in a range of time or of bytes, or in a track."""
    return "#" in url and _PART.search(url) is not None


def split_part(path: str) -> tuple[str, str]:
    """Where the file lies, and any fragment that names a part of it."""
    if not (names_a_part(path) and is_url(path)):
        return path, ""
    place, _, fragment = path.partition("#")
    return place, fragment


def tracks_in(path: str) -> tuple[str, ...]:
    return tracks_of(f"#{split_part(path)[1]}")


def is_unicode(text: str) -> bool:
    """Whether JSON can carry it, which it cannot if it holds undecoded bytes."""
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True


def local_file(path: str) -> Path | None:
    """The file that a path or a `file:` URL names."""
    if not is_url(path):
        return Path(path)
    if path[:7].lower() != "file://":
        return None
    quoted = re.sub("^localhost/", "/", split_part(path)[0][7:])
    return Path(os.fsdecode(unquote_to_bytes(os.fsencode(quoted))))


def clip_path(name: str) -> str:
    """The one spelling of `name` that is stored, wherever the command is run."""
    if (file := local_file(name)) is None or (is_url(name) and names_a_part(name)):
        return name
    if ".." in file.parts:
        # Dropping `link/..` would name another file.
        file = Path(os.path.realpath(file.parent), file.name)
    path = os.path.abspath(file)
    return path if is_unicode(path) else Path(path).as_uri()


def without_query(name: str) -> str:
    return name.partition("?")[0] if "?" in name and is_url(name) else name


def host_of(url: str) -> str:
    """Its scheme and its host or bucket. A local path has none."""
    found = _HOST.match(url)
    return f"{found[1]}{found[2]}".lower() if found else ""
