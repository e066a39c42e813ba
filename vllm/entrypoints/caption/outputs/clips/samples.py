# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Gather the lines about each piece into one sample of a training set."""

import json
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import regex as re

from ...job.file_version import FileVersion, short_digest
from ...job.record import Record
from ..exports.subtitles import stem_of
from ..exports.tables import fields_of, piece_of

_OF_AN_ANSWER = ("caption", "labels", "finish_reason", "model", "prompt")
# These tell how an answer came about, which a training set does without.
_OF_THE_RUN = """id question timestamps decoder prompt_tokens completion_tokens
    prompt_source schema_sha256 settings system_prompt asked_range split other_tracks
    file_version view_versions""".split()  # noqa: SIM905


def has_clip(record: Record) -> bool:
    """Whether it is a caption of a video that lies in a file."""
    is_of_file = record.summarizes is None and record.camera is None
    return bool(record.caption) and is_of_file and record.media is None


def _word(text: str) -> str:
    """Safe in any file's name. WebDataset would end a key at a dot."""
    return re.sub(r"[^A-Za-z0-9-]+", "_", text)[:32].strip("_-")


def asked_range(record: Record) -> tuple[float | None, float | None]:
    start, end = record.asked_range or (record.start, record.end)
    return start, end


def key_of(record: Record) -> str:
    """Names the piece's files. It changes whenever they would hold something else."""
    start, end = asked_range(record)
    others = record.view_versions or {}
    versions = map(FileVersion.parse, (record.file_version, *others.values()))
    contents = [v and (v.size, v.sample or v.stamp) for v in versions]
    offsets = record.view_offsets
    parts = [piece_of(record), record.path, record.views, offsets, start, end, contents]
    digest = short_digest(json.dumps(parts).encode())[:12]
    time = "" if start is None else f"{round(1000 * start):08}"
    return "-".join(filter(None, (_word(stem_of(record.path)), time, digest)))


@dataclass(frozen=True)
class Sample:
    key: str
    lines: list[Record]
    """One for each question."""

    @cached_property
    def endings(self) -> dict[str | None, str]:
        """How each camera's file ends. A row without `views` has the camera None."""
        if not (views := self.lines[0].views):
            return {None: "mp4"}
        words = [_word(name).lower() for name in views]
        if not all(words) or len(set(words)) < len(words):
            words = [f"{number}{word}" for number, word in enumerate(words)]
        return {name: f"{word}.mp4" for name, word in zip(views, words)}

    def files_in(self, folder: Path) -> dict[str, Path]:
        """Its clips there, by their endings."""
        return {end: folder / f"{self.key}.{end}" for end in self.endings.values()}

    @property
    def fields(self) -> dict[str, Any]:
        """What is stored beside its clip."""
        fields, answers = {"id": piece_of(self.lines[0])}, dict[str, Any]()
        for line in sorted(self.lines, key=lambda line: line.question or ""):
            own = fields_of(line)
            answer = {name: own.pop(name) for name in _OF_AN_ANSWER if name in own}
            fields |= {name: own[name] for name in own if name not in _OF_THE_RUN}
            if line.question:
                answers[line.question] = answer
            else:
                fields |= answer
        return {**fields, "answers": answers} if answers else fields


class Made(NamedTuple):
    """A sample whose clips have been cut."""

    sample: Sample
    files: dict[str, Path]
    """By their endings. They lie in a temporary folder."""

    is_copied: bool = True
    """Whether no frame had to be encoded."""


class Samples:
    """An output's samples by key. There may be millions, so the lines wait on disk."""

    def __init__(self, records: Iterable[Record]) -> None:
        """`records` are read when the first sample is asked for."""
        self._records, self._file = records, tempfile.TemporaryFile()  # noqa: SIM115

    @cached_property
    def _places(self) -> dict[str, tuple[int, ...]]:
        places: dict[str, tuple[int, ...]] = {}
        for record in filter(has_clip, self._records):
            key = key_of(record)
            places[key] = (*places.get(key, ()), self._file.tell())
            self._file.write(record.to_line())
        return places

    def __contains__(self, key: object) -> bool:
        return key in self._places

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def __getitem__(self, key: str) -> Sample:
        lines = []
        for place in self._places[key]:
            self._file.seek(place)
            lines.append(Record.from_line(self._file.readline()))
        return Sample(key, lines)

    def close(self) -> None:
        self._file.close()
