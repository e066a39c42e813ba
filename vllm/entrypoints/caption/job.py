# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""What is to be captioned, and how."""

import os
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote_to_bytes

from vllm.utils.url_secrets import without_secrets

BATCH = 256
"""Rows to work on at once. More would wake the garbage collector, which is slow."""

_URL = re.compile(r"[a-z][a-z0-9+.-]+://", re.IGNORECASE)


class CaptionError(Exception):
    """The run cannot go on. The text is for the user."""

    def __str__(self) -> str:
        return without_secrets(super().__str__())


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

    question: str | None = None
    """Which of the job's questions is asked about it."""

    source_id: str | None = None
    """The id of the input that it is a piece of, or a question about."""

    stored_in: tuple[str, int, int] | None = None
    """For a member of a shard: the shard's path, and its own offset and size."""

    start: float | None = None
    end: float | None = None
    """Seconds on the file's clock. With only `start`, it goes on to the file's end."""


@dataclass(frozen=True)
class Job:
    model: str
    prompt: str
    max_tokens: int
    json_schema: dict[str, Any] | None = None
    extra_body: dict[str, Any] = field(default_factory=dict)
    media: tuple[str, ...] = ("video",)
    system_prompt: str | None = None
    temperature: float = 0
    fps: float | None = None
    num_frames: int | None = None
    engine: dict[str, Any] = field(default_factory=dict)
    """The options of the command's own engine that bear on the answers."""

    split: str | None = None
    """How recordings are split, in words."""

    is_template: bool = False
    """Whether `prompt` has fields, which each clip's own prompt has filled in."""

    questions: dict[str, "Job"] = field(default_factory=dict)
    """By name. If there are any, they are asked in its place."""

    preset: str | None = None
    """For the command's own engine, whose machine decides what it comes to."""

    def on_engine(self, options: dict[str, Any]) -> "Job":
        """The same job, with more `engine` options to record."""
        asked = {name: job.on_engine(options) for name, job in self.questions.items()}
        return replace(self, engine=self.engine | options, questions=asked)

    def asking(self, question: str | None) -> "Job":
        return self if question is None else self.questions.get(question, self)

    def asks(self, question: str | None) -> bool:
        return question in self.questions if self.questions else question is None

    def prompt_for(self, clip: Clip) -> str:
        return clip.prompt or self.asking(clip.question).prompt

    @property
    def settings(self) -> dict[str, Any]:
        """What shapes an answer, beside the model, the prompts and the schema."""
        own = {
            "max_tokens": self.max_tokens,
            "temperature": self.temperature,
            "fps": self.fps,
            "num_frames": self.num_frames,
            "engine": self.engine or None,
        }
        return {k: v for k, v in own.items() if v is not None} | self.extra_body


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
