# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Show each camera's state and delay on standard error, while the job runs."""

import shutil
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Protocol

from tqdm import tqdm

from ..job.progress import say
from ..job.record import Record

_TERMINAL_SECONDS, _LOG_SECONDS = 1.0, 30.0
_WIDEST_NAME = 40


class Source(Protocol):
    name: str
    state: str


@dataclass
class _Counts:
    captioned: int = 0
    skipped: int = 0
    gaps: int = 0
    failed: int = 0
    delay: float | None = None
    """From the end of the last window that was answered to its line."""

    def __str__(self) -> str:
        parts = [] if self.delay is None else [f"delay {self.delay:.1f} s"]
        parts.append(f"{self.captioned} captioned")
        gaps = "gap" if self.gaps == 1 else "gaps"
        others = {"skipped": self.skipped, gaps: self.gaps, "failed": self.failed}
        return ", ".join(parts + [f"{n} {word}" for word, n in others.items() if n])


class Status:
    """A terminal gets a table that is kept up to date. A log gets it now and then."""

    def __init__(self, cameras: Sequence[Source], followers: Sequence[Source]) -> None:
        self._cameras, self._followers = cameras, followers
        self._counts = defaultdict[str | None, _Counts](_Counts)
        self._closed, self._bars = threading.Event(), list[tqdm]()
        self._thread = threading.Thread(target=self._show, daemon=True)
        self._thread.start()

    def add(self, record: Record) -> None:
        counts = self._counts[record.camera]
        if record.skipped == "gap":
            counts.gaps += 1
        elif record.skipped:
            counts.skipped += 1
        elif record.error is not None:
            if not counts.failed:
                say(f"{record.id}: {record.error}")
            counts.failed += 1
        else:
            counts.captioned += 1
            if record.end_utc:
                ended = datetime.fromisoformat(record.end_utc).timestamp()
                counts.delay = max(0, time.time() - ended)

    def rows(self) -> list[str]:
        """Cameras that are in trouble come first."""
        cameras = sorted(self._cameras, key=lambda camera: camera.state == "live")
        rows = [(c.name, f"{c.state}; {self._counts[c.name]}") for c in cameras]
        rows += [(source.name, source.state) for source in self._followers]
        if self._followers or None in self._counts:
            rows.append(("Files", str(self._counts[None])))
        width = min(_WIDEST_NAME, max((len(name) for name, _ in rows), default=0))
        return [f"{name:{width}}  {text}" for name, text in rows]

    def _show(self) -> None:
        is_terminal = sys.stderr.isatty()
        while not self._closed.wait(_TERMINAL_SECONDS if is_terminal else _LOG_SECONDS):
            if is_terminal:
                self._draw(self.rows())
            else:
                say("\n".join(self.rows()))

    def _draw(self, rows: list[str]) -> None:
        room = max(2, shutil.get_terminal_size().lines - 4)
        if len(rows) > room:
            rows[room - 1 :] = [f"and {len(rows) - room + 1} more"]
        while len(self._bars) < len(rows):
            place = len(self._bars)
            bar = tqdm(
                bar_format="{desc}", position=place, leave=False, dynamic_ncols=True
            )
            self._bars.append(bar)
        for bar, row in zip(self._bars, rows + [""] * len(self._bars)):
            bar.set_description_str(row)

    def close(self) -> None:
        self._closed.set()
        self._thread.join()
        for bar in reversed(self._bars):
            bar.close()
        say("\n".join(self.rows()))
