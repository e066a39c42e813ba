# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Stop a new job in which every clip fails."""

from collections.abc import Callable, Iterator

from ..job import CaptionError
from ..job.clip import Clip
from ..job.record import Record
from .ledger import Ledger

_WITNESSES = 16
# For pieces that are still being found, so that none can be tried ahead of its turn.
_MOST_FAILURES = 1000


class Alarm:
    """Hands out a ledger's clips, and ends the run if none of them can succeed.

    A list may well begin with bad clips, so others from all over it are tried. The
    first caption ends the watch, and a job that has run before has none.
    """

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._is_armed = not ledger.tally.total
        self._failures, self._files = 0, set[str]()
        self._witnesses: set[str] = set()
        self._awaited: set[str] = set()

    def clips(self) -> Iterator[Clip]:
        for clip in self._ledger.pending():
            if clip.id in self._witnesses:
                continue
            yield clip
            if self._is_armed and self._failures >= _WITNESSES and not self._witnesses:
                witnesses = self._ledger.spread(_WITNESSES, after=clip)
                self._witnesses = {witness.id for witness in witnesses}
                self._awaited = set(self._witnesses)
                yield from witnesses

    def note(self, record: Record, has_more: Callable[[], bool]) -> None:
        """Count a result, which the ledger has ticked off already."""
        if record.error is None or record.skipped:
            self._is_armed = False
        if not self._is_armed:
            return
        self._failures += 1
        self._files.add(record.path)
        self._awaited.discard(record.id)
        is_endless = self._failures >= _MOST_FAILURES and len(self._files) >= _WITNESSES
        if (not self._awaited if self._witnesses else is_endless) and has_more():
            raise CaptionError(
                f"All {self._failures} clips that were tried have failed, so the run "
                "stops. Put the cause right and add --retry-failed, or run the same "
                f"command to go on regardless. The last error was: {record.error}"
            )
