# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Turn the command's inputs into clips."""

import glob
import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from .job import CaptionError, Clip, clip_path, is_url
from .manifests import MANIFEST_SUFFIXES, read_manifest

VIDEO_SUFFIXES = frozenset(
    """.264 .265 .3g2 .3gp .asf .avi .divx .dv .f4v .flv .gif .h264 .h265 .hevc .ivf
    .m2t .m2ts .m2v .m4v .mjpeg .mkv .mov .mp4 .mpeg .mpg .mts .mxf .ogv .qt .ts .vob
    .webm .wmv .y4m""".split()  # noqa: SIM905
)
_OTHER_TABLES = (".json", ".ods", ".parquet", ".xls", ".xlsx")


def _suffix(name: str) -> str:
    _, dot, extension = os.path.basename(name).rpartition(".")
    return dot + extension.lower() if dot else ""


def _clip(name: str) -> Clip:
    path = clip_path(name)
    return Clip(path, path)


class ClipFinder:
    def __init__(self, output: Path) -> None:
        self._output = output
        self.skipped = Counter[str]()
        """Files in folders and globs that are not named as videos, by suffix."""

    def find(self, given: str) -> Iterator[Clip]:
        try:
            if is_url(given):
                clips = iter([_clip(given)])
            elif os.path.lexists(given):
                clips = self._named(given)
            elif glob.has_magic(given):
                clips = self._matching(given)
            else:
                raise CaptionError(f"{given}: no such file or folder")
            if (first := next(clips, None)) is None:
                raise CaptionError(f"{given}: no videos found")
            yield first
            yield from clips
        except OSError as error:
            raise CaptionError(f"{error.filename or given}: {error.strerror}") from None

    def _named(self, name: str) -> Iterator[Clip]:
        path, suffix = Path(name), _suffix(name)
        if path.is_dir():
            yield from self._within(name, ())
        elif path.exists() and self._output.exists() and path.samefile(self._output):
            raise CaptionError(f"{name} is both an input and the output")
        elif suffix in _OTHER_TABLES:
            raise CaptionError(f"{name}: save this manifest as CSV or JSONL")
        elif suffix in MANIFEST_SUFFIXES or path.is_fifo():
            yield from read_manifest(path)
        else:
            yield _clip(name)

    def _matching(self, pattern: str) -> Iterator[Clip]:
        # `*.bin` asks for those files; `*` does not ask for the notes among clips.
        names_a_kind = _suffix(pattern)[1:].isalnum()
        for name in sorted(glob.iglob(pattern, recursive=True)):
            if os.path.isdir(name):
                yield from self._within(name, ())
            elif names_a_kind or self._is_video(name):
                yield from self._named(name)

    def _within(self, folder: str, above: tuple[str, ...]) -> Iterator[Clip]:
        if (real := os.path.realpath(folder)) in above:
            return
        with os.scandir(folder) as entries:
            names = sorted(entry.name for entry in entries)
        for name in names:
            if os.path.isdir(path := os.path.join(folder, name)):
                if name != "lost+found":
                    yield from self._within(path, (*above, real))
            elif self._is_video(path):
                yield _clip(path)

    def _is_video(self, path: str) -> bool:
        # macOS keeps a file's attributes in `._NAME` on foreign disks.
        is_attributes = os.path.basename(path).startswith("._")
        kind = "._*" if is_attributes else _suffix(path)
        if kind not in VIDEO_SUFFIXES:
            self.skipped[kind or "no extension"] += 1
        return kind in VIDEO_SUFFIXES
