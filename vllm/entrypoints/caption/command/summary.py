# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""What the command says about its inputs, its progress and its results."""

import shlex
import sys
from collections import Counter
from collections.abc import Callable
from itertools import islice
from pathlib import Path

from tqdm import tqdm

from ..inputs.finder import ClipFinder
from ..job.progress import say
from ..resuming.tally import Tally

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

    def __init__(self, tally: Tally, total: Callable[[], int | None]) -> None:
        self._tally, self._total = tally, total
        self._bar: tqdm | None = None

    def update(self) -> None:
        if self._bar is None:
            self._bar = tqdm(
                total=self._total(),
                initial=self._tally.total,
                unit="clip",
                smoothing=0.02,
                dynamic_ncols=True,
                mininterval=0.5 if sys.stderr.isatty() else 30,
                maxinterval=60,
            )
        else:
            self._bar.total = self._total()
            self._bar.update()
        if self._tally.failed:
            self._bar.set_postfix_str(f"{self._tally.failed} failed", refresh=False)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


def summarise(tally: Tally, output: Path | str, left: str | None) -> None:
    """`left` says how many clips have no result, if any."""
    cut = f" ({tally.cut_short} cut short)" if tally.cut_short else ""
    counts = [f"{tally.captioned} captioned{cut}"]
    if tally.skipped:
        reasons = ", ".join(f"{n} {why}" for why, n in tally.skipped.most_common())
        counts.append(f"{tally.skipped.total()} skipped ({reasons})")
    counts += [f"{tally.failed} failed", *([f"{left} to go"] if left else [])]
    say(f"{output}: {', '.join(counts)}")
    failed = tally.failed
    for cause in islice(tally.causes(), _CAUSES_SHOWN):
        failed -= cause.clips
        say(f"{cause.clips:>8}  {cause.text}\n{'':>8}  e.g. {cause.example}")
    if failed:
        say(f"{failed:>8}  of other causes")


def advise(tally: Tally, is_left: bool) -> None:
    """Say what another run on the same output could do."""
    if tally.cut_short:
        say("To redo those cut short, raise --max-tokens and add --retry-truncated.")
    if is_left:
        say("Run the same command to go on.")
    elif tally.failed:
        say("Add --retry-failed to try the failures again.")
