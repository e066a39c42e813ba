# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A page for checking an output, in one file: counts, search, timelines and frames."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, closing, suppress
from importlib.resources import files
from itertools import repeat
from typing import BinaryIO

import jinja2
import pybase64 as base64

from ...job.clip import Clip
from ...job.progress import progress_bar
from ...job.record import Record
from ...job.sampling import Reservoir
from ...job.time_ranges import with_range
from ...storage.bucket_paths import Target
from ...storage.files import writing
from ...storage.shards import Members
from .contents import Contents, Locate, as_json, packed
from .counts import Counts, outcome_of
from .grouping import Piece, SortedLines
from .thumbnails import thumbnails

MOST_LINES = 200_000
"""A page holds every line of an output of up to this many."""
# A full page still takes the first few pieces of each value, up to a tenth more lines.
_FEW_PIECES, _MOST_GROWTH = 5, 1.1
# They share one scope, and each uses only those before it.
_SCRIPTS = (
    *("dom", "words", "job", "filter", "counts"),
    *("player", "frames", "piece", "lanes", "timeline", "results", "main"),
)

_Shown = tuple[int, Record, list[int]]
"""A piece's number on the page, its main line and its marks."""


class _Sample:
    """Chooses the pieces whose frames are shown."""

    def __init__(self, size: int) -> None:
        self._random = Reservoir[_Shown](size)
        self._examples: dict[int, _Shown] = {}
        """By mark, the first piece that has it."""

    def offer(self, number: int, piece: Piece, marks: list[int]) -> None:
        line = piece.main
        outcome = outcome_of(line)
        # A camera's path gives what it sees now, and not what the model saw.
        has_no_frames = piece.is_summary or line.camera or line.media == "audio"
        if has_no_frames or outcome == "failed":
            return
        if outcome == "captioned":
            self._random.offer((number, line, marks))
        for mark in marks:
            self._examples.setdefault(mark, (number, line, marks))

    def chosen(self, counts: Counts) -> list[_Shown]:
        """The random ones, and up to as many again for common values that those lack."""
        chosen = list(self._random.items)
        covered = {mark for *_, marks in chosen for mark in marks}
        wanted = (mark for f in counts.fields() for _, mark, _ in f["values"][:10])
        for mark in wanted:
            has_room = len(chosen) < 2 * self._random.size
            if has_room and mark not in covered and mark in self._examples:
                chosen.append(self._examples[mark])
                covered.update(chosen[-1][2])
        return sorted(chosen, key=lambda shown: shown[0])


def _clip_of(record: Record) -> Clip:
    """Its file as the line names it, which may be some bytes of another."""
    with suppress(ValueError):
        return with_range(Clip(record.id, record.path))
    return Clip(record.id, record.path)


def _frames(
    sample: list[_Shown], locate: Locate, most: int
) -> Iterator[tuple[int, str]]:
    members, lines = Members(), [line for _, line, _ in sample]
    clips = [members.locate(locate(line) or _clip_of(line)) for line in lines]
    pool = ThreadPoolExecutor(4)
    try:
        made = pool.map(thumbnails, lines, clips, repeat(most))
        bar = progress_bar("Making thumbnails", " clips", len(lines), made)
        for frames, (number, *_) in zip(bar, sample):
            yield number, as_json(vars(frames))
    finally:
        pool.shutdown(cancel_futures=True)


def _read(name: str) -> str:
    return (files(__package__) / "page" / name).read_text("utf-8")


def write_report(
    page: Target,
    title: str,
    records: Iterable[Record],
    size: int,
    locate: Locate = lambda _: None,
    frames: int = 16,
    open_page: Callable[[Target], AbstractContextManager[BinaryIO]] = writing,
) -> None:
    """Write the report, with the frames of `size` pieces. `locate` finds their files."""
    counts, contents, sample = Counts(), Contents(locate), _Sample(size)
    summaries = 0
    with closing(SortedLines()) as lines:
        for piece in lines.pieces(records, MOST_LINES):
            marks = counts.add(piece, lines.questions)
            summaries += piece.is_summary
            if contents.lines < MOST_LINES or (
                contents.lines < MOST_LINES * _MOST_GROWTH
                and any(counts.pieces[mark] <= _FEW_PIECES for mark in marks)
            ):
                sample.offer(contents.add(piece, marks), piece, marks)
    chosen = sample.chosen(counts)
    head = {
        "fields": counts.fields(),
        "pieces": sum(counts.results.values()),
        "summaries": summaries,
        "sampled": [number for number, *_ in chosen],
    }
    script = '"use strict";\n' + "".join(_read(f"{name}.js") for name in _SCRIPTS)
    template = jinja2.Template(_read("report.html"), autoescape=True, trim_blocks=True)
    parts = template.generate(
        title=title,
        counts=counts,
        lines=lines.count,
        lines_held=contents.lines,
        summaries=summaries,
        blocks=[packed(head), *contents.blocks()],
        frames=_frames(chosen, locate, frames),
        style=_read("report.css"),
        script=script,
        digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        number="{:,}".format,
    )
    with open_page(page) as file:
        file.writelines(part.encode(errors="replace") for part in parts)
