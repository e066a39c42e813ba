# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Fill a row's cells into a prompt."""

import json

import regex as re

from ..job.clip import Clip
from ..job.credentials import cell_without_credentials, without_credentials
from ..job.transcripts import awaiting_transcript

# Other braces, such as those of an example in JSON, are text.
_FIELD = re.compile(r"\{\{(\w[\w .-]*)\}\}|\{(\w[\w .-]*)\}")
_TRANSCRIPT = re.compile(r"\{\{transcript\}\}(*SKIP)(*FAIL)|\{transcript\}")
_OF_THE_CLIP = ("id", "path", "start", "end")


def columns_in(template: str) -> list[str]:
    names = dict.fromkeys(name for _, name in _FIELD.findall(template))
    return [name for name in names if name and name not in _OF_THE_CLIP]


def filled_in(template: str, clip: Clip, awaits_transcript: bool = False) -> str:
    """A clip's prompt. Raises `LookupError` with a field that has no value."""
    if awaits_transcript:
        parts = _TRANSCRIPT.split(template)
        return awaiting_transcript(filled_in(part, clip) for part in parts)
    values = (clip.columns or {}) | {
        "id": clip.source_id or clip.id,
        "path": without_credentials(clip.path),
    }
    for name, time in (("start", clip.start), ("end", clip.end)):
        if time is not None:
            values[name] = f"{time:.10g}"

    def text_for(field: re.Match[str]) -> str:
        if field[1]:
            return f"{{{field[1]}}}"
        if (value := cell_without_credentials(values.get(field[2]))) is None:
            raise LookupError(field[2])
        return (
            value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        )

    return _FIELD.sub(text_for, template)
