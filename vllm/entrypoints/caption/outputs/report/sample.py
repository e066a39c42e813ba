# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Choose the pieces whose frames a report holds, and fetch those frames."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import repeat

from ...job.clip import Clip
from ...job.progress import progress_bar
from ...job.record import Record
from ...job.sampling import Reservoir
from ...job.time_ranges import with_range
from ...storage.shards import Members
from .contents import Locate, as_json
from .counts import Counts, outcome_of
from .grouping import Piece

_MOST_THREADS = 4

Shown = tuple[int, Record, list[int]]
"""A piece's number on the page, its main line and its marks."""


class Sample:
    """It is offered each piece that the page holds."""

    def __init__(self, size: int) -> None:
        self._random = Reservoir[Shown](size)
        self._examples: dict[int, Shown] = {}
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

    def chosen(self, counts: Counts) -> list[Shown]:
        """The random ones, and up to as many again for values that those lack."""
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


def frames_of(
    sample: list[Shown], locate: Locate, most: int
) -> Iterator[tuple[int, str]]:
    """Each piece's number, and up to `most` of its frames as JSON."""
    # The decoders take 400 MB to import, so that waits until the lines are written.
    from vllm.multimodal.loading.index_cache import IndexCache

    from .thumbnails import thumbnails

    members, lines = Members(), [line for _, line, _ in sample]
    clips = [members.locate(locate(line) or _clip_of(line)) for line in lines]
    # Each thread holds a file's index, which is large for a long recording.
    files = len({clip.path for clip in clips})
    pool = ThreadPoolExecutor(max(1, min(files, _MOST_THREADS)))
    try:
        made = pool.map(thumbnails, lines, clips, repeat(most), repeat(IndexCache()))
        bar = progress_bar("Making thumbnails", " clips", len(lines), made)
        for frames, (number, *_) in zip(bar, sample):
            yield number, as_json(vars(frames))
    finally:
        pool.shutdown(cancel_futures=True)
