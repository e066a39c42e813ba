# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""An output as WebVTT, with a track for each recording and question."""

import hashlib
import html
import json
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from typing import Any
from urllib.parse import unquote

from ...job.paths import is_url
from ...job.record import Record
from ...job.transcripts import spoken_text
from ...storage.bucket_paths import Target

_Cue = tuple[float, float, str]


def _clock(seconds: float) -> str:
    minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"


def _track(cues: list[_Cue]) -> bytes:
    blocks = ["WEBVTT"]
    for start, end, caption in sorted(cues):
        # A blank line would end the cue, and `<` or `-->` would be read as markup.
        lines = filter(str.strip, html.escape(caption, quote=False).splitlines())
        blocks.append("\n".join([f"{_clock(start)} --> {_clock(end)}", *lines]))
    return ("\n\n".join(blocks) + "\n").encode(errors="replace")


def stem_of(path: str) -> str:
    name = unquote(path.partition("?")[0]) if is_url(path) else path
    stem = os.path.splitext(os.path.basename(name))[0].replace("\0", "")
    return stem.encode(errors="replace")[:160].decode(errors="ignore") or "recording"


def _words(value: Any) -> str:
    """Labels as a viewer would read them, such as `place: park; tags: dog, ball`."""
    if isinstance(value, dict):
        return "; ".join(f"{name}: {_within(part)}" for name, part in value.items())
    if isinstance(value, list):
        return ", ".join(map(_within, value))
    return " ".join(value.split()) if isinstance(value, str) else json.dumps(value)


def _within(value: Any) -> str:
    return f"({_words(value)})" if isinstance(value, dict) else _words(value)


def cue_text(record: Record) -> str:
    caption = record.caption or ""
    return caption if record.labels is None else _words(record.labels) or caption


def tracks(
    records: Iterable[Record], text: Callable[[Record], str] = cue_text
) -> dict[str, bytes]:
    """The tracks by file name. A line of no known length, as a photo's, has no cue."""
    cues: dict[tuple[str, str | None], list[_Cue]] = defaultdict(list)
    stems = {}
    for record in records:
        start = record.start or 0
        end = start + (record.duration or 0) if record.end is None else record.end
        if record.caption and end > start:
            recording, passages = record.recording, record.transcript or []
            own = [(start, end, text(record))]
            if record.caption == spoken_text(passages):
                own = [(each["start"], each["end"], each["text"]) for each in passages]
            cues[recording, record.question] += own
            stems[recording] = stem_of(record.path)
    uses = Counter(stem.lower() for stem in stems.values())
    named = {}
    for (recording, question), its_cues in cues.items():
        digest = hashlib.sha256(recording.encode(errors="replace")).hexdigest()[:8]
        stem = stems[recording]
        is_shared = uses[stem.lower()] > 1
        parts = (stem, digest * is_shared, question and stem_of(f"{question}.x"))
        named[".".join([*filter(None, parts), "vtt"])] = _track(its_cues)
    return named


def track_files(target: Target, named: dict[str, bytes]) -> dict[Target, bytes]:
    """One track is written to `target`, and several to a folder of its name."""
    if len(named) == 1:
        return {target: next(iter(named.values()))}
    return {target.with_suffix("") / name: track for name, track in named.items()}
