# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""What is to be captioned, and how."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import unquote_to_bytes

DEFAULT_PROMPT = "Describe this video."

BATCH = 256
"""Rows to work on at once. More would wake the garbage collector, which is slow."""

_URL = re.compile(r"[a-z][a-z0-9+.-]+://", re.IGNORECASE)


class CaptionError(Exception):
    """The run cannot go on. The text is for the user."""


# Only its maker changes it, but a frozen class takes five times as long to make.
@dataclass(slots=True, unsafe_hash=True)
class Clip:
    id: str
    path: str
    """An absolute path or a URL; a `file:` URL if the name is not UTF-8."""

    prompt: str | None = None
    """Its row's prompt, which replaces the job's."""

    fault: str | None = None
    """What is wrong with its row, if nothing can be asked about it."""

    columns: dict[str, Any] | None = field(default=None, hash=False)
    """The cells of its row that are wanted."""


@dataclass(frozen=True)
class Job:
    model: str
    prompt: str
    max_tokens: int
    json_schema: dict[str, Any] | None = None
    extra_body: dict[str, Any] = field(default_factory=dict)

    def prompt_for(self, clip: Clip) -> str:
        return clip.prompt or self.prompt

    @property
    def settings(self) -> dict[str, Any]:
        """What shapes an answer, beside the model, the prompt and the schema."""
        own = {"max_tokens": self.max_tokens, "temperature": 0}
        return own | self.extra_body


def is_url(text: str) -> bool:
    return _URL.match(text) is not None


def is_unicode(text: str) -> bool:
    """False if it holds bytes that were not UTF-8, which JSON cannot carry."""
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True


def local_file(path: str) -> Path | None:
    """The file that a path or a `file:` URL names."""
    if not is_url(path):
        return Path(path)
    if path[:7].lower() != "file://":
        return None
    quoted = re.sub("^localhost/", "/", path[7:])
    return Path(os.fsdecode(unquote_to_bytes(os.fsencode(quoted))))


def clip_path(name: str) -> str:
    """The one spelling of `name` that is stored, wherever the command is run."""
    if (file := local_file(name)) is None:
        return name
    if ".." in file.parts:
        # Dropping `link/..` would name another file.
        file = Path(os.path.realpath(file.parent), file.name)
    path = os.path.abspath(file)
    return path if is_unicode(path) else Path(path).as_uri()
