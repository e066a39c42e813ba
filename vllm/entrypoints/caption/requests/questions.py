# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Several questions about each clip, and prompts that differ from row to row."""

import json
from collections.abc import Collection, Hashable, Iterable, Iterator
from itertools import chain, groupby
from pathlib import Path
from typing import Any

import regex as re
import yaml
from msgspec.structs import replace

from ..job.clip import Clip
from ..job.spec import CaptionJob, Questions
from ..storage.text import read_text
from .checks import check_schema, json_schema, prompt_text
from .templates import columns_in, filled_in

_NAME = re.compile(r"\w[\w.-]*")
_FIELDS = ("prompt", "template", "schema", "system_prompt", "max_tokens")


def _without_repeats(pairs: Iterable[tuple[Any, Any]]) -> dict[Any, Any]:
    found = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"{key} is there twice")
        found[key] = value
    return found


class _Loader(yaml.SafeLoader):
    """Reads `yes` and `no` as words, as YAML 1.2 does: they are often labels."""


_Loader.add_constructor(
    "tag:yaml.org,2002:map",
    lambda loader, node: _without_repeats(loader.construct_pairs(node, deep=True)),
)
_Loader.add_constructor(
    "tag:yaml.org,2002:bool",
    lambda _, node: {"true": True, "false": False}.get(node.value.lower(), node.value),
)


def read_questions(name: str) -> Questions:
    """The questions in a file of YAML or JSON. Raises `ValueError`."""
    text = read_text(name)
    try:
        if name.lower().endswith(".json"):
            given = json.loads(text, object_pairs_hook=_without_repeats)
        else:
            given = yaml.load(text, _Loader)
        return parse_questions(given, Path(name).parent)
    except (TypeError, ValueError, yaml.YAMLError) as error:
        raise ValueError(f"{name}: {error}") from None


def parse_questions(given: Any, folder: Path) -> Questions:
    """Check questions, and read their schemas from `folder`. Raises `ValueError`."""
    if isinstance(given, list) and all(isinstance(entry, dict) for entry in given):
        entries = map(dict, given)
        given = _without_repeats((entry.pop("name", ""), entry) for entry in entries)
    if not isinstance(given, dict) or not given:
        raise ValueError('it must give names to prompts, as in {"place": "Where?"}')
    questions = {}
    for name, entry in given.items():
        if not _NAME.fullmatch(str(name)):
            raise ValueError(f"a question's name must be one word, not {name!r}")
        try:
            entry = entry if isinstance(entry, dict) else {"prompt": entry}
            questions[str(name)] = _question(entry, folder)
        except ValueError as error:
            raise ValueError(f"the question {name}: {error}") from None
    return questions


def _question(entry: dict[str, Any], folder: Path) -> dict[str, Any]:
    fields: dict[str, Any] = {"is_template": "template" in entry}
    if ("prompt" in entry) == fields["is_template"]:
        raise ValueError("it needs either a prompt or a template")
    for key, value in entry.items():
        match key, value:
            case "prompt" | "template", str():
                fields["prompt"] = prompt_text(value.strip())
            case "system_prompt", str():
                fields[key] = prompt_text(value.strip())
            case "schema", str():
                fields["json_schema"] = json_schema(str(folder / value))
            case "schema", dict():
                fields["json_schema"] = check_schema(json.loads(json.dumps(value)))
            case "max_tokens", int() if value > 0:
                fields[key] = value
            case _ if key in _FIELDS:
                raise ValueError(f"its {key} cannot be {value!r}")
            case _:
                raise ValueError(f"{key} is none of {', '.join(_FIELDS)}")
    return fields


def columns_asked_for(job: CaptionJob) -> list[str]:
    prompts = [q.prompt for q in job.questions.values() or [job] if q.is_template]
    names = columns_in("\n".join(prompts))
    return [name for name in names if not (job.speech_model and name == "transcript")]


def questions_about(clip: Clip, job: CaptionJob, keep: Collection[str]) -> list[Clip]:
    """A clip for each question, with its prompt, and only the columns to `keep`."""
    if not (job.is_template or job.questions):
        return [clip]
    columns, questions = clip.columns, []
    if columns and "*" not in keep:
        columns = {name: columns.get(name) for name in keep} or None
    for name in job.questions or [None]:
        one, asked = replace(clip, prompt=None, columns=columns), job.asking(name)
        if name is not None:
            one.id, one.question = f"{clip.id}#q={name}", name
            one.source_id = clip.source_id or clip.id
        if asked.is_template and not clip.fault:
            try:
                one.prompt = filled_in(asked.prompt, clip, job.awaits_transcript(name))
            except LookupError as error:
                one.fault = f"Its row has no value for {{{error}}}"
            if not (one.fault or str(one.prompt).strip()):
                one.prompt, one.fault = None, "Its prompt is empty"
        questions.append(one)
    return questions


def with_prompts(
    clips: Iterable[Clip], job: CaptionJob, keep: Collection[str]
) -> Iterator[Clip]:
    return chain.from_iterable(questions_about(clip, job, keep) for clip in clips)


def by_clip(clips: Iterable[Clip]) -> Iterator[list[Clip]]:
    """Join the questions about one clip, which follow each other."""

    def subject(clip: Clip) -> Hashable:
        return clip.id.rpartition("#q=")[0] if clip.question else object()

    return (list(questions) for _, questions in groupby(clips, subject))
