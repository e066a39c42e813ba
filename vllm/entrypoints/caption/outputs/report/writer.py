# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A page for checking an output, in one file: counts, search, timelines and frames."""

import hashlib
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, closing
from importlib.resources import files
from itertools import chain
from typing import BinaryIO

import jinja2
import pybase64 as base64

from ...job.record import Record
from ...storage.bucket_paths import Target
from ...storage.files import writing
from .contents import Contents, Locate, packed
from .counts import Counts
from .grouping import SortedLines
from .sample import Sample, frames_of

MOST_LINES = 200_000
"""A page holds every line of an output of up to this many."""
# A full page still takes the first few pieces of each value, up to a tenth more lines.
_FEW_PIECES, _MOST_GROWTH = 5, 1.1
# They share one scope, and each uses only those before it.
_SCRIPTS = (
    *("dom", "words", "job", "filter", "counts"),
    *("player", "frames", "piece", "lanes", "timeline", "results", "main"),
)


def _read(name: str) -> str:
    return (files(__package__) / "page" / name).read_text("utf-8")


def write_report(
    page: Target,
    title: str,
    records: Iterable[Record],
    size: int,
    locate: Locate = lambda _: None,
    frames: int = 8,
    open_page: Callable[[Target], AbstractContextManager[BinaryIO]] = writing,
) -> None:
    """Write the report, with the frames of `size` pieces. `locate` finds files."""
    counts, contents, sample = Counts(), Contents(locate), Sample(size)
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
        blocks=chain([packed(head)], contents.blocks()),
        frames=frames_of(chosen, locate, frames),
        style=_read("report.css"),
        script=script,
        digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        number="{:,}".format,
    )
    with open_page(page) as file:
        file.writelines(part.encode(errors="replace") for part in parts)
