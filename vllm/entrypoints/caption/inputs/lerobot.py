# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""List the episodes of a LeRobot data set, each with its cameras, range and task.

In versions 2.0 and 2.1 each camera has a file for each episode. In 3.0 a file holds
many episodes, and each camera begins a new file when its own has grown large.
"""

import glob
import json
import math
import os
from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any

from ..job import CaptionError
from ..job.clip import Clip, View
from ..job.paths import clip_path
from ..job.time_ranges import with_range
from ..storage.bucket_folders import objects_under
from ..storage.bucket_paths import escaped, in_bucket
from ..storage.files import open_file, why_unreadable
from ..storage.text import Text
from .columns import ColumnChoices
from .packed import parquet_blocks
from .tables import column_key, field_in

INFO = "meta/info.json"
_EPISODE_LINES, _EPISODE_TABLES = "meta/episodes.jsonl", "meta/episodes/*/*.parquet"

_Row = tuple[str, dict[str, Any] | str]
"""Where an episode is listed, and its cells or what is wrong with them."""


class BadDataSet(CaptionError):
    """Not one of its episodes can be listed."""


class _Folder:
    """A data set's files, on disk or in a bucket, by their names within it."""

    def __init__(self, root: str) -> None:
        self._is_local, self._given = not in_bucket(root), root
        self.root = clip_path(f"{root.rstrip('/')}/x")[:-2]
        self.versions: dict[str, str] = {}
        """By path, those that a bucket's listing has told."""
        self.path = lru_cache(4096)(self._path)

    def _path(self, name: str) -> str:
        if self._is_local:
            return clip_path(os.path.join(self._given, name))
        return f"{self.root}/{escaped(name)}"

    def read(self, name: str) -> Text:
        with open_file(self.path(name)) as file:
            return Text(file.read())

    def list(self) -> None:
        for name, version in () if self._is_local else objects_under(self.root):
            if not name.startswith("data/"):
                self.versions[f"{self.root}/{name}"] = str(version)

    def matching(self, pattern: str) -> Iterator[str]:
        if self._is_local:
            return map(self.path, sorted(glob.glob(pattern, root_dir=self._given)))
        start = len(self.root) + 1
        return (path for path in self.versions if fnmatchcase(path[start:], pattern))


def is_data_set(root: str) -> bool:
    """Whether LeRobot has written the `INFO` that this folder may have.

    Raises `OSError` if that cannot be told, as its files are no clips if it has.
    """
    try:
        return any("codebase_version" in line for line in _Folder(root).read(INFO))
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return False


def _number(cells: dict[str, Any], name: str) -> float:
    value: Any = cells.get(name)
    if type(value) not in (int, float) or not 0 <= value < math.inf:
        raise ValueError(f"its {name} is {'missing' if value is None else repr(value)}")
    return value


def _is_depth(feature: dict[str, Any]) -> bool:
    facts = feature.get("info") or feature.get("video_info") or {}
    return bool(facts.get("video.is_depth_map") or facts.get("is_depth_map"))


def _chosen(cameras: list[str], name: str) -> str:
    """The camera whose key is this, or ends in it."""
    endings = [
        key for key in cameras if column_key(key).endswith(f".{column_key(name)}")
    ]
    if name not in cameras and len(endings) != 1:
        known = ", ".join(cameras)
        raise ValueError(f"{name} does not name one of its cameras, which are {known}")
    return name if name in cameras else endings[0]


class DataSet:
    """A folder that `is_data_set`."""

    def __init__(self, root: str, choices: ColumnChoices) -> None:
        """Raises `BadDataSet`."""
        self._folder, self._choices = _Folder(root), choices
        try:
            self._read_info(json.loads("".join(self._folder.read(INFO))))
        except (LookupError, TypeError, AttributeError, json.JSONDecodeError):
            raise self._bad(f"its {INFO} is not as LeRobot writes it") from None
        except (OSError, ValueError) as error:
            raise self._bad(why_unreadable(error)) from None

    def _bad(self, cause: str) -> BadDataSet:
        return BadDataSet(f"The LeRobot data set {self._folder.root}: {cause}")

    def _read_info(self, info: dict[str, Any]) -> None:
        version = info["codebase_version"]
        if (major := version.lstrip("v").partition(".")[0]) not in ("2", "3"):
            raise ValueError(f"its version is {version}, and only v2 and v3 are known")
        self._shares_files, self._info = major == "3", info
        videos = {k: f for k, f in info["features"].items() if f["dtype"] == "video"}
        if not videos:
            raise ValueError("it has no videos, and pictures in tables are not read")
        if not _number(info, "fps") or not isinstance(info["video_path"], str):
            raise LookupError
        named = (_chosen(list(videos), name) for name in self._choices.path_names)
        usual = [key for key, feature in videos.items() if not _is_depth(feature)]
        self._cameras = list(dict.fromkeys(named)) or usual or list(videos)

    def _lines(self) -> Iterator[_Row]:
        try:
            lines = self._folder.read(_EPISODE_LINES)
        except OSError as error:
            raise self._bad(f"{_EPISODE_LINES}: {why_unreadable(error)}") from None
        for number, line in enumerate(lines, 1):
            try:
                cells = json.loads(line)
            except ValueError:
                cells = None
            if line.strip():
                place = f"{self._folder.path(_EPISODE_LINES)}, line {number}"
                yield place, cells if isinstance(cells, dict) else "it is not an object"

    def _table_rows(self) -> Iterator[_Row]:
        def is_read(column: str) -> bool:
            return not column.startswith("stats/") or column in self._choices.named

        for path in self._folder.matching(_EPISODE_TABLES):
            try:
                with open_file(path) as file:
                    blocks = list(parquet_blocks("it", file, is_read))
            except (CaptionError, OSError) as error:
                # A recording that was cut off leaves its last table without an end.
                yield path, why_unreadable(error)
                continue
            for block in blocks:
                read = {n: c for n, c in zip(block.names, block.columns) if is_read(n)}
                for number, *cells in zip(block.numbers, *read.values()):
                    yield f"{path}, row {number}", dict(zip(read, cells))

    def _stretch(self, camera: str, cells: dict[str, Any]) -> tuple[str, float, float]:
        """The file in which a camera has an episode, and its start and end there."""
        if self._shares_files:
            names = ("chunk_index", "file_index", "from_timestamp", "to_timestamp")
            chunk, file, start, end = (
                _number(cells, f"videos/{camera}/{name}") for name in names
            )
            fields = {"chunk_index": int(chunk), "file_index": int(file)}
        else:
            index, start, end = int(cells["episode_index"]), 0, math.inf
            chunk = index // int(self._info.get("chunks_size") or 1000)
            fields = {"episode_index": index, "episode_chunk": chunk}
        try:
            name = self._info["video_path"].format(video_key=camera, **fields)
        except (LookupError, AttributeError, TypeError, ValueError):
            raise self._bad(f"the video_path in its {INFO} cannot be used") from None
        return self._folder.path(name), start, end

    def _film(self, clip: Clip, cells: dict[str, Any]) -> None:
        """Give it its files and its range. Raises `ValueError`."""
        found = {camera: self._stretch(camera, cells) for camera in self._cameras}
        clip.path, start, _ = found[self._cameras[0]]
        # A video may have more frames than its episode. Past its end lies the next.
        seconds = _number(cells, "length") / self._info["fps"]
        seconds = min(seconds, *(end - begin for _, begin, end in found.values()))
        if seconds <= 0:
            raise ValueError("it has no frames")
        versions = self._folder.versions
        clip.version = versions.get(clip.path)
        with_range(clip, float(start), start + seconds)
        if len(found) > 1:
            clip.views = tuple(
                View(camera, path, round(begin - start, 3), None, versions.get(path))
                for camera, (path, begin, _) in found.items()
            )

    def _episode(self, place: str, cells: dict[str, Any] | str) -> Clip:
        clip, choices = Clip(place, ""), self._choices
        try:
            if isinstance(cells, str):
                raise ValueError(cells)
            index = int(_number(cells, "episode_index"))
            tasks = cells.get("tasks")
            tasks = tasks if isinstance(tasks, list) else [tasks]
            task = "; ".join(t for t in tasks if isinstance(t, str) and t) or None
            clip.learnt = {"episode": index, "task": task}
            cells = {"robot_type": self._info.get("robot_type")} | cells | clip.learnt
            named = {n: cell for n in choices.named for cell in field_in(cells, n)}
            self._missing -= named.keys()
            id_ = named.get(choices.id or "")
            own = f"{self._folder.root}/episode_{index:06}"
            clip.id = own if id_ is None else str(id_)
            kept = {n: named.get(n) for n in choices.copied}
            clip.columns = (cells | kept if "*" in choices.keep else kept) or None
            self._film(clip, cells)
        except ValueError as error:
            clip.fault = f"{place}: {error}"
        return clip

    def episodes(self) -> Iterator[Clip]:
        """A clip for each. Raises `BadDataSet`."""
        self._folder.list()
        self._missing = {*self._choices.copied, *filter(None, [self._choices.id])}
        columns, is_empty = None, True
        for place, cells in self._table_rows() if self._shares_files else self._lines():
            yield (clip := self._episode(place, cells))
            columns, is_empty = cells if clip.learnt else columns, False
        if is_empty:
            raise self._bad("it lists no episodes")
        if columns and self._missing:
            names = ", ".join(["episode", "task", "robot_type", *columns])
            raise CaptionError(
                f"{self._folder.root}: no episode has a column "
                f"{min(self._missing)!r}. Its columns are {names}"
            )
