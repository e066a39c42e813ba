# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""What a job asks about its clips."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from .clip import Clip
from .media import default_prompt
from .skips import Originals, Skips, Wanted

Questions = dict[str, dict[str, Any]]
"""By name, the fields in which each question differs from the job as a whole."""

SUMMARY = "#summary"
"""The question of a clip that asks for a summary. It has text alone, and no media."""
SUMMARY_PROMPT = (
    "These are notes on a recording, in the order of time. Summarize what happens and "
    "what is said in it, in one paragraph."
)

# These fields of a request are about a clip's answer, and would not suit a summary.
_FORMING_FIELDS = ("response_format", "structured_outputs", "measure_video")
_SHAPING_OPTIONS = (
    *("media_io_kwargs", "mm_processor_kwargs"),
    *("quantization", "kv_cache_dtype"),
)


@dataclass(frozen=True)
class CaptionJob:
    """The model, prompts and settings of one run. `make_job` builds it."""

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

    questions: dict[str, "CaptionJob"] = field(default_factory=dict)
    """By name. If there are any, they are asked in its place."""

    preset: str | None = None
    """For the command's own engine, whose machine decides what it comes to."""

    shares_pixels: bool = False
    """Whether a clip's cameras share their pixels, to fit that engine's context."""

    speech_model: str | None = None
    """The model that gives each piece its transcript."""
    language: str | None = None
    summary_prompt: str | None = None
    skips: Skips | None = None
    originals: Originals | None = None
    """For skipping duplicates. Without them, a client begins a list of its own."""

    @property
    def measures(self) -> bool:
        return bool(self.extra_body.get("measure_video"))

    def on_engine(self, options: dict[str, Any]) -> "CaptionJob":
        """The same job, with more `engine` options to record."""
        asked = {name: job.on_engine(options) for name, job in self.questions.items()}
        return replace(self, engine=self.engine | options, questions=asked)

    def with_model(self, model: str) -> "CaptionJob":
        """The same job, once its runner has told which model answers."""
        asked = {name: job.with_model(model) for name, job in self.questions.items()}
        return replace(self, model=model, questions=asked)

    def asking(self, question: str | None) -> "CaptionJob":
        if question == SUMMARY:
            body = {
                k: v for k, v in self.extra_body.items() if k not in _FORMING_FIELDS
            }
            return CaptionJob(
                self.model,
                self.summary_prompt or SUMMARY_PROMPT,
                self.max_tokens,
                extra_body=body,
                media=self.media,
                temperature=self.temperature,
                engine=self.engine,
                split=self.split,
                speech_model=self.speech_model,
            )
        return self if question is None else self.questions.get(question, self)

    def with_speech(self, model: str | None) -> "CaptionJob":
        """The same job, once it is known which model transcribes."""
        asked = {name: job.with_speech(model) for name, job in self.questions.items()}
        return replace(self, speech_model=model, questions=asked)

    def awaits_transcript(self, question: str | None) -> bool:
        """Whether a clip's prompt is whole only `with_transcript`."""
        job = self.asking(question)
        return (
            bool(self.speech_model) and job.is_template and "{transcript}" in job.prompt
        )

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
            "language": self.language,
            "engine": self.engine or None,
        }
        return {k: v for k, v in own.items() if v is not None} | self.extra_body


def make_job(
    *,
    prompt: str | None = None,
    questions: Questions | None = None,
    media: tuple[str, ...] = ("video",),
    max_tokens: int = 256,
    engine_options: Mapping[str, Any] | None = None,
    measure: bool = False,
    skip: Wanted | None = None,
    **settings: Any,
) -> CaptionJob:
    """A job that lacks only its model. `settings` are more of its fields.

    Whatever is None takes its default.
    """
    if measure or skip:
        if "video" not in media:
            raise ValueError("Only videos can be measured or skipped")
        given = settings.get("extra_body") or {}
        settings["extra_body"] = {**given, "measure_video": True}
    job = CaptionJob(
        skips=Skips.of(skip) if skip else None,
        model="",
        prompt=prompt or default_prompt(media),
        max_tokens=max_tokens,
        media=media,
        engine={
            k: v for k, v in (engine_options or {}).items() if k in _SHAPING_OPTIONS
        },
        **{name: value for name, value in settings.items() if value is not None},
    )
    asked = {name: replace(job, **own) for name, own in (questions or {}).items()}
    return replace(job, questions=asked)
