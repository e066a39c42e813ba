# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Read the cameras of a row that has several, and give them names."""

import os
import posixpath
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import quote, unquote

from ..job.clip import Clip, View
from ..job.credentials import cell_without_credentials, without_credentials
from ..job.paths import is_unicode, is_url, local_file, split_part, tracks_in
from ..job.time_ranges import with_range
from ..storage.files import open_clip
from ..storage.shards import Members
from .lists import is_list, list_in
from .locator import Locator

Cameras = dict[str, str]
"""By name, a path or a URL that may still have its range."""

_ROUNDING_SECONDS = 0.0015


def is_saved_file(cell: Any) -> bool:
    """Whether it is one file, as Hugging Face's `datasets` saves a video or a photo."""
    return isinstance(cell, dict) and not cell.keys().isdisjoint(("path", "bytes"))


def lists_cameras(cell: Any, locator: Locator) -> bool:
    if is_saved_file(cell) or not is_list(cell):
        return False
    # A file's name may well be in brackets.
    with suppress(ValueError):
        return not (isinstance(cell, str) and os.path.lexists(locator.locate(cell)))
    return True


def _path(cell: Any, which: object, locator: Locator) -> str:
    if is_saved_file(cell):
        if cell.get("bytes"):
            raise ValueError(f"its camera {which} is a file, and not a file's path")
        cell = cell.get("path")
    if cell is None or (isinstance(cell, str) and not cell.strip()):
        raise ValueError(f"its camera {which} has no path")
    if not isinstance(cell, str):
        raise ValueError(f"the path of its camera {which} is not text")
    return locator.locate(cell)


def _likely_names(path: str) -> Iterator[str]:
    """Its track, its file's name, and the names of its folders from the inside out."""
    yield "".join(tracks_in(path)[:1])
    if is_url(path):
        place = split_part(without_credentials(path))[0].partition("?")[0]
        path = unquote(place.partition("://")[2])
    *folders, file = path.split("/")
    yield posixpath.splitext(file)[0]
    yield from reversed(folders)


def _named(paths: Sequence[str]) -> Cameras:
    """By the first part of their paths that tells all apart, or else by number."""
    for names in zip(*map(_likely_names, paths)):
        if all(names) and len(set(names)) == len(names):
            return dict(zip(names, paths))
    return {str(number): path for number, path in enumerate(paths, 1)}


def named_cameras(cells: dict[Any, Any], locator: Locator) -> Cameras:
    """The cameras of cells that have names already. Raises `ValueError`."""
    names = [cell_without_credentials(str(name)) for name in cells]
    if not is_unicode("".join(names)) or len(set(names)) < len(names):
        raise ValueError("the names of its cameras cannot be used")
    return {n: _path(cell, n, locator) for n, cell in zip(names, cells.values())}


def listed_cameras(cell: Any, locator: Locator) -> Cameras:
    """The cameras of a cell that `lists_cameras`. Raises `ValueError`."""
    try:
        items = list_in(cell)
    except ValueError as error:
        raise ValueError(f"its path {error}") from None
    if is_saved_file(items):
        items = [items]
    # That is how a map is read from Parquet.
    elif all(isinstance(item, tuple) and len(item) == 2 for item in items):
        items = dict(items)
    if isinstance(items, dict):
        # Parquet gives each row the fields that any row has.
        there = {name: path for name, path in items.items() if path is not None}
        cameras = named_cameras(there, locator)
    else:
        cameras = _named([_path(x, n, locator) for n, x in enumerate(items, 1)])
    if not cameras:
        raise ValueError("its list of paths is empty")
    return cameras


def cameras_among_tracks(path: str) -> Cameras | None:
    """The cameras of a local file's URL that names several as its tracks.

    Only the file can tell two cameras from a camera and a sound.
    """
    if len(tracks := tracks_in(path)) < 2 or local_file(path) is None:
        return None
    from vllm.multimodal.sources.byte_source import as_file
    from vllm.multimodal.sources.demuxing import opened
    from vllm.multimodal.sources.tracks import track_kinds

    kinds: dict[str, str] = {}
    with (
        suppress(OSError, ValueError),  # The server will say what is wrong with it.
        open_clip(with_range(Clip(path, path))) as source,
        opened(as_file(source)) as container,
    ):
        kinds = {} if container is None else track_kinds(container, tracks)
    if len(names := [name for name in kinds if kinds[name] == "video"]) < 2:
        return None
    place, fragment = split_part(path)
    rest = [pair for pair in fragment.split("&") if not pair.startswith("track=")]
    rest += [f"track={quote(name)}" for name in kinds if name not in names]
    return {n: "&".join([f"{place}#track={quote(n)}", *rest]) for n in names}


def _stated_offsets(cell: Any) -> dict[str, float]:
    if cell is None or cell == "":
        return {}
    with suppress(TypeError, ValueError, OverflowError):
        if is_list(cell):
            offsets = {n: float(x or 0) for n, x in dict(list_in(cell)).items()}
            if all(abs(offset) < 1e9 for offset in offsets.values()):
                return offsets
    raise ValueError("its view_offsets must give seconds to the names of its cameras")


def _offset(first: Clip, other: Clip) -> float:
    """How much later the range in a camera's URL begins than the first camera's."""
    offset = (other.start or 0) - (first.start or 0)
    if first.end is None or other.end is None:
        is_alike = first.end == other.end
        is_alike = is_alike and (first.start is None) == (other.start is None)
    else:
        is_alike = abs(other.end - first.end - offset) < _ROUNDING_SECONDS
    if not is_alike:
        raise ValueError("the time ranges in its cameras' URLs are not of one length")
    return offset


def add_views(clip: Clip, cameras: Cameras, offsets: Any, members: Members) -> None:
    """Give a clip, which is the first of these cameras, all of them.

    `offsets` is its row's cell of that name. Raises `ValueError`.
    """
    if len(cameras) == 1:
        return
    seen = {name: with_range(Clip(path, path)) for name, path in cameras.items()}
    (first_name, first), stated = next(iter(seen.items())), _stated_offsets(offsets)
    views = []
    for name, one in seen.items():
        offset = _offset(first, one) + stated.get(name, 0) - stated.get(first_name, 0)
        if (clip.start or 0) + offset < -_ROUNDING_SECONDS:
            raise ValueError(f"it starts before its camera {name} does")
        one = members.locate(one)
        views.append(View(name, one.path, round(offset, 3), one.stored_in, one.version))
    if clip.start is None and any(view.offset for view in views):
        with_range(clip, 0)
    clip.views = tuple(views)
