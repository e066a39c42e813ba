# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""What a recording's lines tell the model that is to sum them up."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from ..job.record import Record

Key = tuple[str, str | None]


def key_of(line: Record) -> Key:
    """Its recording: a file, or a row of its own that was split, such as an episode."""
    return line.recording, line.source_id if line.split else None


def _clock(seconds: float) -> str:
    minutes, rest = divmod(int(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}".removeprefix("0:")


def _notes_of(line: Record) -> Iterator[tuple[float, int, str]]:
    """Each with its place in the recording."""
    if line.caption:
        start, end = line.start or 0, line.end or 0
        times = f"[{_clock(start)}{f' to {_clock(end)}' * bool(end)}] "
        about = "Description" if line.question is None else line.question
        yield start, 0, f"{times * (line.start is not None)}{about}: {line.caption}"
    for passage in line.transcript or ():
        start = passage["start"]
        yield start, 1, f"[{_clock(start)}] Speech: {passage['text']}"


def has_notes(line: Record) -> bool:
    return line.summarizes is None and bool(line.caption or line.transcript)


def as_text(lines: Iterable[Record]) -> str:
    """A note to a line, in the order of time. What several lines share comes once."""
    notes = sorted({note for line in lines for note in _notes_of(line)})
    return "\n".join(" ".join(text.split()) for *_, text in notes)


@dataclass(slots=True)
class Recording:
    """What an output holds of a recording, without its text."""

    lines: int = 0
    digest: int = 0
    """Of its lines' notes, whatever their order."""
    summaries: list[tuple[int, Record]] = field(default_factory=list)
    """The lines that sum it up, with their numbers."""

    @property
    def notes_sha256(self) -> str:
        return f"{self.digest % (1 << 256):064x}"


def survey(lines: Iterable[tuple[int, Record]]) -> dict[Key, Recording]:
    recordings = defaultdict[Key, Recording](Recording)
    for number, line in lines:
        if line.summarizes is not None:
            recordings[key_of(line)].summaries.append((number, line))
        elif has_notes(line):
            text = f"{line.start} {line.end} {as_text([line])}".encode(errors="replace")
            recording = recordings[key_of(line)]
            recording.lines += 1
            recording.digest += int.from_bytes(hashlib.sha256(text).digest(), "big")
    return recordings


def gathered(lines: Iterable[Record], counts: dict[Key, int]) -> Iterator[list[Record]]:
    """The lines of these recordings, as soon as each has its count of them."""
    found = defaultdict[Key, list[Record]](list)
    for line in filter(has_notes, lines):
        if (key := key_of(line)) in counts:
            found[key].append(line)
            if len(found[key]) == counts[key]:
                yield found.pop(key)
