# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Write samples as a folder of MP4s, with a table for Hugging Face's `datasets`.

A clip's name tells what it holds, and it appears whole or not at all. So one that is
there already is done, and none is ever replaced.
"""

import shutil
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

import regex as re

from ...job import CaptionError
from ...job.progress import say
from ...storage.bucket_paths import Target
from ...storage.files import writing
from ..exports.tables import Row, spread, write_rows
from ..exports.unlisted import rows_in, values_in
from ..exports.written import WrittenFiles, opened
from .places import sizes_in
from .samples import Made, Sample, Samples

if TYPE_CHECKING:
    from .workshop import Workshop

_TABLE = "metadata.parquet"
_OTHER_TABLES = ("metadata.csv", "metadata.jsonl")
# `datasets` takes a file with such a word in its name for part of another split.
_SPLIT_WORD = re.compile(r"(?<![A-Za-z])(train|val|dev|test|eval)")
_OUR_NAME = re.compile(r"(?:.*-)?([0-9a-f]{12})(?:\.[\w-]+)?\.mp4")


def _file_name(key: str, ending: str) -> str:
    return _SPLIT_WORD.sub(lambda found: found[0].title(), f"{key}.{ending}")


def _names(sample: Sample) -> list[str]:
    return [_file_name(sample.key, ending) for ending in sample.endings.values()]


def _row(sample: Sample) -> Row:
    fields = sample.fields
    answers = fields.pop("answers", {})
    row = spread(fields)
    for question, answer in answers.items():
        row |= {f"answers.{question}.{n}": cell for n, cell in spread(answer).items()}
    # `datasets` would take such a column of the user's for one of videos.
    row = {re.sub(r"_file_names?$", r"\g<0>_", n): cell for n, cell in row.items()}
    names = _names(sample)
    cameras = zip(filter(None, sample.endings), names)
    return {"file_name": names[0], **row} | {
        f"video.{camera}_file_name": name for camera, name in cameras
    }


class VideoFolder:
    def __init__(self, folder: Target, written: WrittenFiles) -> None:
        self._folder, self._written = folder, written

    def check(self, samples: Samples) -> None:
        """Raises `CaptionError` if the folder has a table that is not the output's."""
        if other := set(_OTHER_TABLES) & set(sizes_in(self._folder)):
            raise CaptionError(
                f"{self._folder} has a {other.pop()}, and `datasets` cannot load a "
                "folder with two tables. Choose another folder"
            )
        with opened(self._folder / _TABLE) as file, suppress(OSError, ValueError):
            if file and not self._written.knows(file):
                # Another machine may have written it.
                own = {key[-12:]: key for key in samples}
                if all(
                    (found := _OUR_NAME.fullmatch(str(row.get("file_name"))))
                    and found[1] in own
                    and values_in(row) == values_in(_row(samples[own[found[1]]]))
                    for row in rows_in(file)
                ):
                    self._written.note(file)
        self._written.check(self._folder / _TABLE)

    def _deliver(self, made: Made, present: dict[str, int]) -> None:
        for ending, clip in made.files.items():
            if (name := _file_name(made.sample.key, ending)) not in present:
                with clip.open("rb") as source, writing(self._folder / name) as file:
                    shutil.copyfileobj(source, file)
            clip.unlink()

    def write(self, samples: Samples, keys: Sequence[str], workshop: "Workshop") -> int:
        """Returns how many samples it then has."""
        self.check(samples)
        present = sizes_in(self._folder)
        others, done = set(filter(_OUR_NAME.fullmatch, present)), set[str]()
        for key in keys:
            others.difference_update(names := _names(samples[key]))
            if all(name in present for name in names):
                done.add(key)
        missing = [key for key in keys if key not in done]
        made = workshop.make(samples, missing, lambda m: self._deliver(m, present))
        done.update(each.sample.key for each in made)
        if done:
            with self._written.writing(self._folder / _TABLE) as file:
                listed = [key for key in keys if key in done]
                write_rows(file, lambda: (_row(samples[k]) for k in listed), ())
        if done and others:
            say(f"{len(others)} earlier clips stay in the folder, but not in its table")
        return len(done)
