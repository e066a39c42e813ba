# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""What a run has to do: the clips that are listed, and those still to be found."""

from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np

from ..job import CaptionError
from ..job.clip import Clip
from ..job.credentials import may_hold_credentials, without_credentials
from ..job.flow import Merged
from ..job.record import Record
from ..job.views import stored_views
from ..outputs.jsonl import OutputReader
from ..requests.questions import by_clip
from .alarm import Alarm
from .ledger import Ledger

_GROUPS_AHEAD = 16384


class Mentioned:
    """Tells the inputs of which an output has lines from those that are new to it.

    A new one has nothing to resume, so its pieces need not be known at the start.
    """

    def __init__(self, output: OutputReader | None, inputs: Ledger) -> None:
        blocks = [np.empty(0, np.int64)]
        for _, lines in output.briefs() if output else ():
            if may_hold_credentials("".join([line.id + line.path for line in lines])):
                lines = list(map(inputs.as_current, lines))
            names = {x.path for x in lines} | {x.source_id or x.id for x in lines}
            blocks.append(np.fromiter(map(hash, names), np.int64, len(names)))
        self._hashes = np.unique(np.concatenate(blocks))

    def __contains__(self, clip: Clip) -> bool:
        if not len(hashes := self._hashes):
            return False
        for name in (without_credentials(clip.path), clip.source_id or clip.id):
            if hashes[hashes.searchsorted(hash(name)) % len(hashes)] == hash(name):
                return True
        return False


class Work:
    """Hands out what has no result yet, and counts the results."""

    def __init__(self, ledger: Ledger, recordings: int = 0) -> None:
        """Beyond the `ledger`, so many `recordings` are to be split. See `add`."""
        self.ledger, self.tally, self._alarm = ledger, ledger.tally, Alarm(ledger)
        self.recordings, self.is_all_found = recordings, not recordings
        self._listed = ledger.tally.total + ledger.count_pending()
        self._split = 0
        self._marks: dict[int, int] = {}
        """For each piece of those recordings, the hashes of its id and of the rest."""
        self._open: dict[str, bool] = {}
        """Those pieces that have no result, and whether each can be asked about."""
        self._later = Merged[list[Clip]]((), 1, 1)

    def add(self, groups: Iterable[list[Clip]]) -> None:
        """Read the recordings' pieces from now on, well ahead of the engine."""
        self._later = Merged([self._without_repeats(groups)], 1, _GROUPS_AHEAD)

    def count_recording(self) -> None:
        self._split += 1

    def expected_total(self) -> int | None:
        """The lines that the job will have, going by the recordings split so far."""
        if self.is_all_found:
            return self._listed + len(self._marks)
        if not self._split:
            return None
        return self._listed + len(self._marks) * self.recordings // self._split

    def close(self) -> None:
        self._later.close()

    def _without_repeats(self, groups: Iterable[list[Clip]]) -> Iterator[list[Clip]]:
        """Rows whose ranges overlap may have a piece in common."""
        for questions in groups:
            if new := [clip for clip in questions if self._is_new(clip)]:
                self._open.update((clip.id, not clip.fault) for clip in new)
                yield new
        self.is_all_found = True

    def _is_new(self, clip: Clip) -> bool:
        path = without_credentials(clip.path, keep_apart=True)
        mark = hash((path, clip.prompt, str(stored_views(clip))))
        if (known := self._marks.get(hash(clip.id))) is None:
            self._marks[hash(clip.id)] = mark
        elif known != mark:
            raise CaptionError(
                f"Two rows with different files or prompts have the piece {clip.id!r}. "
                "Give each row its own id"
            )
        return known is None

    def groups(self) -> Iterator[list[Clip]]:
        """The questions about each piece. The ledger's faulty clips are left out."""
        return chain(by_clip(self._alarm.clips()), self._later)

    def count_pending(self) -> int:
        return self.ledger.count_pending() + len(self._open)

    def is_left(self) -> bool:
        return not self.is_all_found or self.count_pending() > 0

    def awaits(self, record: Record) -> bool:
        return record.id in self._open or self.ledger.is_pending(record.id)

    def tick(self, record: Record) -> None:
        """Count a result that is stored. Raises `CaptionError` if all clips fail."""
        if (was_asked := self._open.pop(record.id, None)) is None:
            self.ledger.tick(record)
        else:
            self.tally.add(record)
        if was_asked is not False:
            self._alarm.note(record, self.is_left)
