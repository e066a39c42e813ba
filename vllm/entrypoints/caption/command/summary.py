# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""What the command says about its inputs, its progress and its results."""

import shlex
import sys
from collections import Counter
from itertools import islice
from pathlib import Path

from tqdm import tqdm

from ..inputs.finder import ClipFinder
from ..job.progress import say
from ..job.record import Record
from ..resuming.ledger import Ledger

_CAUSES_SHOWN = 10


def _tell_skipped(skipped: Counter[str], wanted: str) -> None:
    if skipped:
        kinds = ", ".join(f"{kind}: {n}" for kind, n in skipped.most_common(5))
        say(f"Skipped as not named like {wanted}: {skipped.total()} ({kinds})")


def tell_inputs(finder: ClipFinder, merged: int) -> None:
    """Say what the inputs held that will not be used."""
    _tell_skipped(finder.skipped, finder.wanted)
    if folders := [f"{n} {cause}" for cause, n in finder.skipped_folders.items()]:
        say(f"Folders skipped: {', '.join(folders)}")
    if finder.manifests.ignored:
        say(f"Columns ignored: {', '.join(finder.manifests.ignored)}")
    if names := ",".join(finder.manifests.time_columns):
        say(
            "Each row is captioned from its start to its end. If the files are cut "
            f"already, add --ignore-columns {shlex.quote(names)}"
        )
    if merged:
        say(f"Rows merged with an earlier one for the same clip: {merged}")


class Progress:
    """A bar of the clips that are done.

    It appears with the first result, so the engine's start is not timed.
    """

    def __init__(self, ledger: Ledger) -> None:
        captioned, self._failed, pending = ledger.counts()
        self._done = captioned + self._failed
        self._total = self._done + pending
        self._bar: tqdm | None = None

    def add(self, record: Record) -> None:
        if self._bar is None:
            self._bar = tqdm(
                total=self._total,
                initial=self._done + 1,
                unit="clip",
                smoothing=0.02,
                dynamic_ncols=True,
                mininterval=0.5 if sys.stderr.isatty() else 30,
                maxinterval=60,
            )
        else:
            self._bar.update()
        self._failed += record.error is not None
        if self._failed:
            self._bar.set_postfix_str(f"{self._failed} failed", refresh=False)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


def summarise(ledger: Ledger, output: Path | str) -> None:
    captioned, failed, pending = ledger.counts()
    left = f", {pending} to go" if pending else ""
    cut = f" ({count} cut short)" if (count := ledger.cut_short()) else ""
    say(f"{output}: {captioned} captioned{cut}, {failed} failed{left}")
    for cause in islice(ledger.causes(), _CAUSES_SHOWN):
        failed -= cause.clips
        say(f"{cause.clips:>8}  {cause.text}\n{'':>8}  e.g. {cause.example}")
    if failed:
        say(f"{failed:>8}  of other causes")
    if cut:
        say("To redo those cut short, raise --max-tokens and add --retry-truncated.")
    if pending:
        say("Run the same command to go on.")
    elif ledger.counts()[1]:
        say("Add --retry-failed to try the failures again.")
