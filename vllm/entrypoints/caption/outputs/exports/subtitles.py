# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""An output as WebVTT, with a track for each recording and question."""

import hashlib
import html
import os
from collections import Counter, defaultdict
from collections.abc import Iterable
from urllib.parse import unquote

from ...job.paths import is_url
from ...job.record import Record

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


def _stem(path: str) -> str:
    name = unquote(path.partition("?")[0]) if is_url(path) else path
    stem = os.path.splitext(os.path.basename(name))[0].replace("\0", "")
    return stem.encode(errors="replace")[:160].decode(errors="ignore") or "recording"


def tracks(records: Iterable[Record]) -> dict[str, bytes]:
    """The tracks by file name. A line of no known length, as a photo's, has no cue."""
    cues: dict[tuple[str, str | None], list[_Cue]] = defaultdict(list)
    for record in records:
        start = record.start or 0
        end = start + (record.duration or 0) if record.end is None else record.end
        if record.caption and end > start:
            cues[record.path, record.question].append((start, end, record.caption))
    stems = {path: _stem(path) for path, _ in cues}
    uses = Counter(stem.lower() for stem in stems.values())
    named = {}
    for (path, question), its_cues in cues.items():
        digest = hashlib.sha256(path.encode(errors="replace")).hexdigest()[:8]
        is_shared = uses[stems[path].lower()] > 1
        parts = (stems[path], digest * is_shared, question and _stem(f"{question}.x"))
        named[".".join([*filter(None, parts), "vtt"])] = _track(its_cues)
    return named
