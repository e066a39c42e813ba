# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Which clips are done, and which remain."""

from array import array
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any, TypeVar

import msgspec
import numpy as np
import numpy.typing as npt

from vllm.utils.url_secrets import without_secrets

from ..job import CaptionError
from ..job.clip import BATCH, Clip
from ..job.credentials import (
    cell_without_credentials,
    known_without_credentials,
    may_hold_credentials,
    stored_and_token,
    without_credentials,
)
from ..job.file_version import size_and_stamp
from ..job.paths import names_a_part
from ..job.record import Record
from ..job.time_ranges import fragment, piece_id, with_range
from ..job.views import stored_views
from ..outputs.briefs import Brief
from .clip_list import ClipList, Rows
from .tally import Tally

_PENDING, _FAULTY, _DONE, _DROPPED = range(4)
UNLISTED = -1
"""In place of a line's row: no clip has its id."""
UNLIKE = -2
"""In place of a line's row: a clip may have its id, but differs from it."""

_Line = TypeVar("_Line", Record, Brief)


def _marks(clips: list[Clip], paths: list[str]) -> list[int]:
    """A number for what is asked of each clip, given the paths as they are stored.

    One with several cameras has a mark that no line has, and so is looked at closely.
    """
    return [
        0 if c.views else hash((path, c.prompt, (c.start, c.end)))
        for c, path in zip(clips, paths)
    ]


def _listed(clip: Clip) -> int:
    return hash(size_and_stamp(clip.version or "not known"))


class Ledger:
    """A job's clips without repeats, and the state of each.

    It holds about 65 bytes for each clip in memory, and the rest on disk.
    """

    def __init__(
        self,
        clips: Iterable[Clip],
        inputs: "Ledger | None" = None,
        count: Callable[[int], object] = lambda _: None,
    ) -> None:
        """`inputs` lists the clips from which these were derived, if they were.

        `count` is told of each few clips that have been listed.
        """
        self.inputs = inputs
        self._clips, self._marks = ClipList(), array("q")
        self._paths, self._listed, self._tokens = array("q"), array("q"), array("q")
        self._by_path: tuple[Rows, Rows] | None = None
        self._repeats = array("q")
        self.tally = Tally()
        self._shared: set[str] = set()
        """The ids that several URLs would have, were it not for their tokens."""
        self.merged = 0
        """How many clips were left out for repeating another."""
        self._state = np.empty(0, np.uint8)
        try:
            self._add(iter(clips), count)
            while self._add(self._without_repeats()):
                pass
        except BaseException:
            self.close()
            raise

    def _add(
        self, clips: Iterator[Clip], count: Callable[[int], object] = lambda _: None
    ) -> int:
        """List these clips, and return how many there were."""
        states = bytearray()
        while batch := list(islice(clips, BATCH)):
            paths, tokens = [clip.path for clip in batch], [0] * len(batch)
            if may_hold_credentials("".join([*paths, *[clip.id for clip in batch]])):
                forms = list(map(stored_and_token, paths))
                paths = [stored for stored, _ in forms]
                tokens = [hash(token) if token else 0 for _, token in forms]
                batch = list(map(known_without_credentials, batch, paths))
            self._clips.extend(batch)
            self._tokens.fromlist(tokens)
            self._marks.fromlist(_marks(batch, paths))
            self._paths.fromlist(list(map(hash, paths)))
            self._listed.fromlist(
                [_listed(c) if c.version or c.stored_in else 0 for c in batch]
            )
            count(len(batch))
            states.extend([_FAULTY if clip.fault else _PENDING for clip in batch])
        if states or self.merged:
            self._by_path = None
            self._state = np.append(self._state, np.frombuffer(states, np.uint8))
            self._clips.index(np.flatnonzero(self._state != _DROPPED))
        return len(states)

    def _without_repeats(self) -> Iterator[Clip]:
        """Drop each repeat. Yield the clips that only share an id, under new ones."""
        for rows in self._clips.twins():
            sharing: dict[str, dict[str, tuple[int, Clip]]] = defaultdict(dict)
            for row in rows:
                clip = self._clips[row]
                kept = sharing[clip.id].setdefault(_own_id(clip), (row, clip))
                if kept[0] != row:
                    _check_same(kept[1], clip)
                    self._state[row] = _DROPPED
                    self.merged += 1
                    if kept[1].row is not None and clip.row is not None:
                        self._repeats.extend((kept[1].row, clip.row))
            for id_, different in sharing.items():
                if len(different) > 1:
                    self._shared.add(id_)
                    for own_id, (row, clip) in different.items():
                        self._state[row] = _DROPPED
                        yield msgspec.structs.replace(clip, id=own_id)

    def close(self) -> None:
        self._clips.close()

    @property
    def repeats(self) -> Iterator[tuple[int, int]]:
        """For each row that was merged, an earlier `Clip.row` and its own."""
        return zip(self._repeats[::2], self._repeats[1::2])

    def __len__(self) -> int:
        """Its rows, of which some may be repeats that were dropped."""
        return len(self._state)

    def __getitem__(self, row: int) -> Clip:
        return self._clips[row]

    def listed_versions(self, rows: Rows) -> list[int]:
        """The hash of each clip's `size_and_stamp`, or 0 if only its path is known."""
        return np.frombuffer(self._listed, np.int64)[rows].tolist()

    def tokens(self, rows: Rows) -> list[int]:
        """The hash of each clip's `token_of`."""
        return np.frombuffer(self._tokens, np.int64)[rows].tolist()

    def rows_at(self, lines: Sequence[Record | Brief]) -> list[int]:
        """For each line, a row whose clip has its path, whatever else that has."""
        if self._by_path is None:
            rows = np.flatnonzero(self._state != _DROPPED)
            hashes = np.array(self._paths, np.int64)[rows]
            order = np.argsort(hashes)
            self._by_path = np.r_[hashes[order], 0], np.r_[rows[order], UNLISTED]
        hashes, rows = self._by_path
        wanted = np.array([hash(line.path) for line in lines], np.int64)
        places = hashes[:-1].searchsorted(wanted)
        return np.where(hashes[places] == wanted, rows[places], UNLISTED).tolist()

    def keep_apart(self, paths: Collection[str]) -> None:
        """Give the clips at these stored paths ids that hold their tokens' digests."""
        is_there = np.isin(np.array(self._paths), list(map(hash, paths)))

        def renamed() -> Iterator[Clip]:
            for row in np.flatnonzero(is_there & (self._state != _DROPPED)):
                clip = self._clips[row]
                old = without_credentials(clip.path)
                if clip.id.startswith(old):
                    new = without_credentials(clip.path, keep_apart=True)
                    self._state[row] = _DROPPED
                    clip.id = clip.id.replace(old, new, 1)
                    clip.source_id = clip.source_id and clip.source_id.replace(
                        old, new, 1
                    )
                    yield clip

        self._add(renamed())

    def forget_results(self) -> None:
        for row in self._rows(_DONE):
            self._state[row] = _FAULTY if self._clips[row].fault else _PENDING
        self.tally = Tally()

    def find(self, id_: str) -> tuple[int, Clip] | None:
        """The row and the clip that have this id."""
        return self._clips.find(id_)

    def rows_of(self, lines: list[Brief]) -> Rows:
        """For each line, the row whose clip has its id, path, range and own prompt."""
        rows = self._clips.likely_rows([line.id for line in lines])
        if not len(self._marks):
            return rows
        marks = [
            1
            if x.views
            else hash(
                (
                    x.path,
                    None if x.prompt_source == "command" else x.prompt,
                    x.times if x.asked_range else (x.start, x.end),
                )
            )
            for x in lines
        ]
        is_alike = np.frombuffer(self._marks, np.int64)[rows] == marks
        return np.where(is_alike | (rows == UNLISTED), rows, UNLIKE)

    def _get(self, id_: str) -> Clip | None:
        found = self._clips.find(id_)
        return found[1] if found else None

    def input_of(self, line: Record | Brief) -> Clip | None:
        """The input from which a line's clip was derived, or which it is."""
        ids = filter(None, (line.id, line.source_id))
        return next(
            filter(None, map((self if self.inputs is None else self.inputs)._get, ids)),
            None,
        )

    def as_current(self, line: _Line) -> _Line:
        """A stored line as it would be written now. Older ones may hold credentials."""
        id_ = without_credentials(line.id)
        if id_ in self._shared:
            id_ = without_credentials(line.id, keep_apart=True)
        new: dict[str, Any] = {"id": id_, "path": without_credentials(line.path)}
        new["source_id"] = line.source_id and without_credentials(line.source_id)
        new["error"] = line.error and without_secrets(line.error)
        if line.start is None and names_a_part(line.path):
            # A time range behind a range of bytes used to stay in the path.
            with suppress(ValueError):
                clip = with_range(Clip(id_, new["path"]))
                new |= {"path": clip.path, "start": clip.start, "end": clip.end}
        if isinstance(line, Brief):
            return msgspec.structs.replace(line, **new)
        new["columns"] = cell_without_credentials(line.columns)
        if line.prompt_source == "template":
            new["prompt"] = cell_without_credentials(line.prompt)
        is_same = all(getattr(line, name) == value for name, value in new.items())
        return line if is_same else replace(line, **new)

    def locate(self, record: Record) -> Clip | None:
        """The input that tells where the record's clip can be read now."""
        if clip := self._get(record.id) or self.input_of(record):
            return clip
        inputs = self if self.inputs is None else self.inputs
        if not record.source_id or (row := inputs.rows_at([record])[0]) == UNLISTED:
            return None
        return inputs[row] if inputs[row].source_id == record.source_id else None

    def tick(self, record: Record) -> None:
        """Note a new result."""
        if found := self._clips.find(record.id):
            self.tick_row(found[0], record)

    def tick_captions(self, rows: Rows, are_cut: npt.NDArray[np.bool_]) -> None:
        """Note that the clips in these rows have captions, some of them cut short."""
        rows, firsts = np.unique(rows, return_index=True)
        is_open = self._state[rows] <= _FAULTY
        self._state[rows[is_open]] = _DONE
        self.tally.captioned += int(is_open.sum())
        self.tally.cut_short += int(are_cut[firsts][is_open].sum())

    def tick_row(self, row: int, line: Record | Brief) -> None:
        """Note that the clip in this row has this result, unless it has one already."""
        if self._state[row] <= _FAULTY:
            self._state[row] = _DONE
            self.tally.add(line)

    def is_pending(self, id_: str) -> bool:
        found = self._clips.find(id_)
        return found is not None and self._state[found[0]] <= _FAULTY

    def _rows(self, state: int) -> Rows:
        return np.flatnonzero(self._state == state)

    def clips(self) -> Iterator[Clip]:
        return (self._clips[row] for row in np.flatnonzero(self._state != _DROPPED))

    def pending(self) -> Iterator[Clip]:
        """The clips that remain and can be asked about."""
        rows = self._rows(_PENDING)
        return (self._clips[row] for row in rows if self._state[row] == _PENDING)

    def faulty(self) -> Iterator[Clip]:
        """Those that remain, but whose rows are at fault."""
        return (self._clips[row] for row in self._rows(_FAULTY))

    def spread(self, count: int, after: Clip) -> list[Clip]:
        """Pending clips at even steps, from the one behind `after` to the last."""
        rows, found = self._rows(_PENDING), self._clips.find(after.id)
        assert found is not None
        rows = rows[rows > found[0]]
        places = np.linspace(len(rows) - 1, 0, min(count, len(rows)), dtype=int)
        return [self._clips[row] for row in rows[places]]

    def count_pending(self) -> int:
        """How many clips have no result yet, the faulty ones too."""
        return int(np.count_nonzero(self._state <= _FAULTY))


def _own_id(clip: Clip) -> str:
    """Its id, with whatever may tell it from another clip that has the same."""
    if clip.fault:
        return f"{clip.id} ({clip.fault})"
    if clip.start is not None and clip.id == clip.source_id:
        return piece_id(clip)
    if clip.id == without_credentials(clip.path):
        return without_credentials(clip.path, keep_apart=True)
    return clip.id


def _check_same(clip: Clip, repeat: Clip) -> None:
    paths = [without_credentials(c.path, keep_apart=True) for c in (clip, repeat)]
    if paths[0] != paths[1]:
        raise CaptionError(f"{paths[0]} and {paths[1]} both have the id {clip.id!r}")
    if fragment(clip) != fragment(repeat):
        raise CaptionError(f"Two stretches of {paths[0]} have the id {clip.id!r}")
    if stored_views(clip) != stored_views(repeat):
        raise CaptionError(
            f"{paths[0]} is listed with two sets of cameras. Give each row its own id"
        )
    if clip.prompt != repeat.prompt:
        raise CaptionError(
            f"{paths[0]} is listed with two prompts. Give each row its own id"
        )
