# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Read and check prompts and schemas. Each function raises `ValueError`."""

import json
from collections.abc import Iterator
from typing import Any

from ..storage.text import read_text


def json_object(text: str) -> dict[str, Any]:
    """The object that `text` is, or that the file of that name holds."""
    content = text if text.lstrip().startswith(("{", "[")) else read_text(text)
    try:
        value = json.loads(content)
    except ValueError as error:
        raise ValueError(f"it is not JSON: {error}") from None
    if not isinstance(value, dict):
        raise ValueError("it must be a JSON object")
    return value


def _references(schema: Any) -> Iterator[str]:
    """A schema's references, unless an `$id` gives them a new root."""
    from referencing.jsonschema import DRAFT202012

    if isinstance(schema, dict):
        if "$ref" in schema:
            yield schema["$ref"]
        for part in DRAFT202012.subresources_of(schema):
            if isinstance(part, dict) and "$id" not in part:
                yield from _references(part)


def check_schema(schema: dict[str, Any]) -> dict[str, Any]:
    import jsonschema
    from referencing import Registry
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012

    try:
        jsonschema.validators.validator_for(schema).check_schema(schema)
    except jsonschema.SchemaError as error:
        raise ValueError(
            f"it is not a JSON Schema: at {error.json_path}, {error.message}"
        ) from None
    resolver = Registry().resolver_with_root(DRAFT202012.create_resource(schema))
    for reference in _references(schema):
        try:
            resolver.lookup(reference)
        except Unresolvable:
            message = f"its $ref {reference} points at nothing in this schema"
            raise ValueError(message) from None
    return schema


def json_schema(text: str) -> dict[str, Any]:
    return check_schema(json_object(text))


def prompt_text(text: str) -> str:
    if not text.strip() or text.encode(errors="replace").decode() != text:
        raise ValueError("it is empty, or not UTF-8")
    return text
