# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""What is spoken in a piece, as a line and as a prompt hold it."""

from collections.abc import Iterable
from typing import Any

Transcript = list[dict[str, Any]]
"""Passages in their order. Each has `start`, `end` and `text`."""

FIELD = "transcript"
"""Its name in a template."""


def spoken_text(transcript: Transcript) -> str:
    return " ".join(passage["text"] for passage in transcript)


def awaiting_transcript(parts: Iterable[str]) -> str:
    """A prompt that is to have the transcript between its parts, for `with_transcript`.

    The parts' own braces are doubled, so a cell that says `{transcript}` stays text.
    """
    escaped = (part.replace("{", "{{").replace("}", "}}") for part in parts)
    return f"{{{FIELD}}}".join(escaped)


def with_transcript(prompt: str, transcript: Transcript) -> str:
    return prompt.format_map({FIELD: spoken_text(transcript)})
