# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A long list of clips, kept in a temporary file and searched by the hash of an id."""

import os
import tempfile
from array import array
from collections.abc import Iterator, Sequence

import msgspec
import numpy as np
import numpy.typing as npt

from ..job import CaptionError
from ..job.clip import Clip

Rows = npt.NDArray[np.int64]
_SLOT_BITS = 18
_read_clip = msgspec.json.Decoder(Clip).decode


def _no_room(error: OSError) -> CaptionError:
    return CaptionError(
        f"Cannot keep the list of clips in the temporary folder: {error.strerror}"
    )


class ClipList:
    """Holds clips in rows that are numbered from 0. `index` makes them searchable."""

    def __init__(self) -> None:
        try:
            self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        except OSError as error:
            raise _no_room(error) from None
        self._encoder = msgspec.json.Encoder(enc_hook=str)
        self._starts, self._hashes = array("q", [0]), array("q")
        self._sorted = self._order = self._firsts = np.empty(0, np.int64)

    def close(self) -> None:
        self._file.close()

    def __len__(self) -> int:
        return len(self._hashes)

    def extend(self, clips: Sequence[Clip]) -> None:
        try:
            lines = self._encoder.encode_lines(clips)
        except UnicodeEncodeError as error:
            raise CaptionError(f"{error.object!a} is not Unicode text") from None
        ends = np.flatnonzero(np.frombuffer(lines, np.uint8) == ord("\n"))
        self._starts.frombytes((ends + (self._starts[-1] + 1)).tobytes())
        self._hashes.fromlist([hash(clip.id) for clip in clips])
        try:
            while lines:
                lines = lines[self._file.write(lines) :]
        except OSError as error:
            raise _no_room(error) from None

    def __getitem__(self, row: int) -> Clip:
        start, end = self._starts[row], self._starts[row + 1]
        line = os.pread(self._file.fileno(), end - start, start)
        return _read_clip(line)

    def index(self, rows: Rows) -> None:
        """Let searches find these rows."""
        hashes = np.array(self._hashes)[rows]
        order = np.argsort(hashes)
        self._sorted, self._order = hashes[order], rows[order]
        slots = self._slot(self._sorted).searchsorted(np.arange(1 << _SLOT_BITS))
        self._firsts = np.minimum(slots, len(rows) - 1)

    def twins(self) -> Iterator[list[int]]:
        """Each set of rows whose ids have one hash."""
        is_repeat = np.r_[False, self._sorted[1:] == self._sorted[:-1], False]
        for first, last in np.flatnonzero(np.diff(is_repeat)).reshape(-1, 2):
            yield sorted(self._order[first : last + 1].tolist())

    def likely_rows(self, ids: Sequence[str]) -> Rows:
        """For each id, a row whose id has the same hash, or else -1."""
        if not len(self._sorted):
            return np.full(len(ids), -1)
        hashes = np.fromiter(map(hash, ids), np.int64, len(ids))
        # Hashes are spread evenly, so a table and a few steps beat a binary search.
        places = self._firsts[self._slot(hashes)]
        last = len(self._sorted) - 1
        behind = np.arange(len(ids))
        while len(behind):
            at = places[behind]
            behind = behind[(at < last) & (self._sorted[at] < hashes[behind])]
            places[behind] += 1
        return np.where(self._sorted[places] == hashes, self._order[places], -1)

    def _slot(self, hashes: Rows) -> Rows:
        return (hashes >> (64 - _SLOT_BITS)) + (1 << _SLOT_BITS - 1)

    def find(self, id_: str) -> tuple[int, Clip] | None:
        place = int(self._sorted.searchsorted(hash(id_)))
        while place < len(self._sorted) and self._sorted[place] == hash(id_):
            row = int(self._order[place])
            if (clip := self[row]).id == id_:
                return row, clip
            place += 1
        return None
