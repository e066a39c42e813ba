# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""One line of the output. docs/features/captioning.md describes the format.

Every release must read every earlier version. A field may be added, with a
default; any other change needs a new `FORMAT_VERSION`.
"""

import hashlib
import json
from dataclasses import dataclass, fields
from typing import Any

from vllm.utils.url_secrets import without_secrets

from .clip import Clip
from .credentials import cell_without_credentials, tokens_in, without_credentials
from .media import media_of
from .spec import CaptionJob
from .views import stored_views

FORMAT_VERSION = 1
_FIRST_FRAME_SECONDS, _ROUNDING_SECONDS = 0.25, 0.05
LINE_START = b'{"format_version": '
# JSON allows these in a string, but some readers take them for line ends.
_LINE_BREAKS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}


def schema_digest(schema: dict[str, Any] | None) -> str | None:
    if schema is None:
        return None
    text = json.dumps(schema, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()


def _real_end(clip: Clip, outcome: dict[str, Any]) -> float | None:
    """Where a stretch ended, which is early if its file did."""
    if clip.start is None or not (duration := outcome.get("duration")):
        return clip.end
    # The duration counts from the stretch's first frame, which is usually sampled.
    first = (outcome.get("timestamps") or [clip.start])[0]
    first = first if first - clip.start <= _FIRST_FRAME_SECONDS else clip.start
    end = round(first + duration, 3)
    return end if clip.end is None or end < clip.end - _ROUNDING_SECONDS else clip.end


@dataclass(frozen=True, kw_only=True)
class Record:
    """The result for one clip: its caption or its error, and what was asked."""

    id: str
    path: str
    caption: str | None = None
    error: str | None = None
    labels: Any = None
    finish_reason: str | None = None
    timestamps: list[float] | None = None
    duration: float | None = None
    decoder: str | None = None
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    model: str
    prompt: str
    prompt_source: str
    schema_sha256: str | None = None
    # From here on, a field is written only where it applies.
    settings: dict[str, Any] | None = None
    media: str | None = None
    system_prompt: str | None = None
    question: str | None = None
    source_id: str | None = None
    start: float | None = None
    end: float | None = None
    asked_range: list[float | None] | None = None
    split: str | None = None
    warnings: list[dict[str, str]] | None = None
    other_tracks: list[dict[str, Any]] | None = None
    skipped: str | None = None
    """Why it was kept from the model on purpose. Despite `error`, it has not failed."""
    duplicate_of: str | None = None
    facts: dict[str, Any] | None = None
    transcript: list[dict[str, Any]] | None = None
    speech_model: str | None = None
    summarizes: int | None = None
    notes_sha256: str | None = None
    views: dict[str, str] | None = None
    view_offsets: dict[str, float] | None = None
    view_versions: dict[str, str] | None = None
    episode: int | None = None
    task: str | None = None
    camera: str | None = None
    start_utc: str | None = None
    end_utc: str | None = None
    fingerprint: str | None = None
    file_version: str | None = None
    columns: dict[str, Any] | None = None

    @classmethod
    def of(cls, job: CaptionJob, clip: Clip, **outcome: Any) -> "Record":
        if outcome.get("error"):
            outcome["error"] = without_secrets(outcome["error"])
        job = job.asking(clip.question)
        media = media_of(clip.path, job.media)
        own_source = "template" if job.is_template else "manifest"
        end = clip.end if job.split else _real_end(clip, outcome)
        asked: dict[str, Any] = dict(
            id=clip.id,
            path=without_credentials(clip.path),
            model=job.model,
            prompt=job.prompt_for(clip),
            prompt_source=own_source if clip.prompt else "command",
            schema_sha256=schema_digest(job.json_schema),
            settings=job.settings,
            media=None if media == "video" else media,
            system_prompt=job.system_prompt,
            question=clip.question,
            source_id=clip.source_id,
            start=clip.start,
            end=end,
            asked_range=None if end == clip.end else [clip.start, clip.end],
            split=job.split,
            speech_model=job.speech_model,
            columns=clip.columns,
            **stored_views(clip),
        )
        return cls(**asked | (clip.learnt or {}) | outcome)

    @property
    def recording(self) -> str:
        """What its file is known by. Only their tokens tell some URLs apart."""
        apart = [] if tokens_in(self.path) else tokens_in(self.source_id or self.id)
        return " ".join([self.path, *apart])

    def to_line(self) -> bytes:
        values: dict[str, Any] = {"format_version": FORMAT_VERSION}
        for name in _FIELDS:
            if (value := getattr(self, name)) is not None or name not in _OPTIONAL:
                values[name] = value
        if self.columns:
            values["columns"] = cell_without_credentials(self.columns)
        del values["error" if self.error is None else "caption"]
        text = json.dumps(values, ensure_ascii=False).translate(_LINE_BREAKS)
        return text.encode(errors="replace") + b"\n"

    @classmethod
    def from_line(cls, line: bytes) -> "Record":
        """Raises `ValueError`, saying what is wrong with the line."""
        try:
            values = json.loads(line)
        except ValueError:
            raise ValueError("it is not JSON") from None
        version = values.get("format_version") if isinstance(values, dict) else None
        if type(version) is not int or version < 1:
            raise ValueError("it was not written by `vllm caption`")
        if version > FORMAT_VERSION:
            raise ValueError(f"its format, version {version}, needs a newer vLLM")
        outcome = "caption" if values.get("error") is None else "error"
        for name in ("id", "path", "model", "prompt", "prompt_source", outcome):
            if not isinstance(values.get(name), str):
                raise ValueError(f"it has no {name}")
        if not isinstance(values.get("file_version"), str | None):
            raise ValueError("its file_version is not text")
        return cls(**{name: values[name] for name in _FIELDS if name in values})


_FIELDS = [field.name for field in fields(Record)]
_OPTIONAL = frozenset(_FIELDS[_FIELDS.index("settings") :])
