# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Made-up lines, which tell the fields that real ones may have, and their types."""

from collections.abc import Collection
from dataclasses import fields
from typing import Any, get_args

from ...job.record import Record
from ...job.spec import CaptionJob

Example = dict[str, Any]
UNKNOWN = ...
"""Stands for a value of any type, with any keys."""

_OF_SCHEMA_TYPE = {"string": "", "integer": 0, "number": 0.0, "boolean": False}
_FACTS = {"width": 0, "height": 0, "fps": 0.0, "codec": "", "has_audio": False}
_LEVELS = ("brightness", "highlight", "sharpness", "motion", "change")
_MEASURES = {**dict.fromkeys(_LEVELS, 0.0), "phash": ""}
_COMBINED = ("$ref", "allOf", "anyOf", "oneOf", "if", "patternProperties")


def any_line() -> Example:
    """The fields of the format, without what lies within them."""
    example: Example = {"transcript_text": ""}
    for field in fields(Record):
        kind = next(iter(get_args(field.type)), field.type)
        example[field.name] = kind() if kind in (str, int, float) else None
    return example | {"transcript": [{"start": 0.0, "end": 0.0, "text": ""}]}


def _of_schema(schema: Any) -> Any:
    if not isinstance(schema, dict) or any(word in schema for word in _COMBINED):
        return UNKNOWN
    if "properties" in schema and not schema.get("additionalProperties"):
        return {name: _of_schema(part) for name, part in schema["properties"].items()}
    if all(isinstance(value, str) for value in schema.get("enum") or [None]):
        return ""
    if schema.get("type") == "array":
        item = _of_schema(schema.get("items"))
        return UNKNOWN if item is UNKNOWN or isinstance(item, dict) else [item]
    return _OF_SCHEMA_TYPE.get(str(schema.get("type")), UNKNOWN)


def lines_of(job: CaptionJob, kept: Collection[str], measures: bool) -> list[Example]:
    """What a job will write, with these `kept` columns, and `--measure` or not."""
    shared = any_line() | {
        "facts": _FACTS | _MEASURES if measures else _FACTS,
        "columns": UNKNOWN if "*" in kept else dict.fromkeys(kept, UNKNOWN),
        "views": UNKNOWN,
        "settings": UNKNOWN,
    }
    lines = {
        name: shared | {"labels": None if schema is None else _of_schema(schema)}
        for name in job.questions or [None]
        for schema in [job.asking(name).json_schema]
    }
    answers = {name: line for name, line in lines.items() if name}
    return [line | {"answers": answers} for line in lines.values()]
