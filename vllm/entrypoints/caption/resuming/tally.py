# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Count how a job's clips have ended."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from ..job.causes import cause_of
from ..job.record import Record
from ..outputs.briefs import Brief


@dataclass(frozen=True)
class Cause:
    text: str
    clips: int
    example: str


class Tally:
    """How many lines are captions, skips and failures, and why those failed."""

    def __init__(self) -> None:
        self.captioned = self.failed = 0
        self.cut_short = 0
        """How many of the captions ended at the limit on tokens."""
        self.skipped = Counter[str]()
        self._causes, self._examples = Counter[str](), dict[str, str]()

    @property
    def total(self) -> int:
        return self.captioned + self.failed + self.skipped.total()

    def add(self, line: Record | Brief) -> None:
        # Lines without settings are from when an empty answer was stored as a caption.
        if line.caption or (line.error is None and line.settings):
            self.captioned += 1
            self.cut_short += line.finish_reason == "length"
        elif line.skipped:
            self.skipped[line.skipped] += 1
        else:
            self.failed += 1
            cause = cause_of(line.error, line.path)
            self._causes[cause] += 1
            example = line.path or line.id
            self._examples[cause] = min(example, self._examples.get(cause, example))

    def causes(self) -> Iterator[Cause]:
        """Why clips have failed, the commonest cause first."""
        ranked = sorted(self._causes.items(), key=lambda item: (-item[1], item[0]))
        return (Cause(text, clips, self._examples[text]) for text, clips in ranked)
