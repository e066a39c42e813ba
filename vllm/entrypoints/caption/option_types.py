# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Read and check the values of the command's options."""

import argparse
import json
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from .buckets import BucketPath, Target, in_bucket
from .job import local_file
from .media import SUFFIXES
from .time_ranges import seconds_in

# The output would no longer say what was asked, or the reply could not be read.
_OWN_FIELDS = ("messages", "model", "n", "stream", "response_format")
_LEAST_SECONDS = 0.01


def text_of(name: str) -> str:
    from .inputs.tables import Text

    try:
        return "".join(Text(Path(name).read_bytes()))
    except OSError as error:
        raise argparse.ArgumentTypeError(f"{name}: {error.strerror}") from None


def json_object(text: str) -> dict[str, Any]:
    try:
        is_inline = text.lstrip().startswith(("{", "["))
        value = json.loads(text if is_inline else text_of(text))
    except ValueError as error:
        raise argparse.ArgumentTypeError(f"it is not JSON: {error}") from None
    if not isinstance(value, dict):
        raise argparse.ArgumentTypeError("it must be a JSON object")
    return value


def _references(schema: Any) -> Iterator[str]:
    """All of them, unless an `$id` gives them a new root."""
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
        raise argparse.ArgumentTypeError(
            f"it is not a JSON Schema: at {error.json_path}, {error.message}"
        ) from None
    resolver = Registry().resolver_with_root(DRAFT202012.create_resource(schema))
    for reference in _references(schema):
        try:
            resolver.lookup(reference)
        except Unresolvable:
            message = f"its $ref {reference} points at nothing in this schema"
            raise argparse.ArgumentTypeError(message) from None
    return schema


def json_schema(text: str) -> dict[str, Any]:
    return check_schema(json_object(text))


def extra_body(text: str) -> dict[str, Any]:
    fields = json_object(text)
    if taken := [name for name in _OWN_FIELDS if name in fields]:
        raise argparse.ArgumentTypeError(f"it cannot set {taken[0]}")
    return fields


def prompt_text(text: str) -> str:
    if not text.strip() or text.encode(errors="replace").decode() != text:
        raise argparse.ArgumentTypeError("it is empty, or not UTF-8")
    return text


def prompt_file(name: str) -> str:
    return prompt_text(text_of(name).strip())


def positive(text: str) -> float:
    if not (number := not_negative(text)):
        raise argparse.ArgumentTypeError("it must be more than 0")
    return number


def seconds(text: str) -> float:
    try:
        length = seconds_in(text) or 0
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    if length < _LEAST_SECONDS:
        raise argparse.ArgumentTypeError(f"it must be at least {_LEAST_SECONDS} s")
    return length


def not_negative(text: str) -> float:
    with suppress(ValueError):
        if 0 <= (number := float(text)) < math.inf:
            return number
    raise argparse.ArgumentTypeError(f"{text!r} is not a number from 0 up")


def names(text: str) -> list[str]:
    if not all(listed := [name.strip() for name in text.split(",")]):
        raise argparse.ArgumentTypeError("give names, with commas between them")
    return listed


def media_kinds(text: str) -> tuple[str, ...]:
    if not (kinds := set(names(text))) <= SUFFIXES.keys():
        raise argparse.ArgumentTypeError(f"the kinds are {', '.join(SUFFIXES)}")
    return tuple(kind for kind in SUFFIXES if kind in kinds)


def shard(text: str) -> tuple[int, int]:
    number, _, count = text.partition("/")
    if not (number.isdecimal() and count.isdecimal() and int(number) < int(count)):
        raise argparse.ArgumentTypeError("it is I/N, with I from 0 to N-1, as in 0/8")
    return int(number), int(count)


def target(text: str) -> Target:
    if file := local_file(text):
        return file
    # The message does not quote it, as it may hold a credential.
    if not in_bucket(text) or not re.fullmatch(r"[^/]+//[^/@?#]+/[^?#]*[^/?#]", text):
        raise argparse.ArgumentTypeError(
            "it must be a file, or an object such as s3://bucket/name, with no user "
            "and no query. gs:// and az:// work too"
        )
    return BucketPath(text)


def export_file(text: str) -> Target:
    place = target(text)
    if not text.lower().endswith((".parquet", ".csv", ".vtt")):
        raise argparse.ArgumentTypeError(f"{text} must end in .parquet, .csv or .vtt")
    return place


def html_file(text: str) -> Target:
    place = target(text)
    if not text.lower().endswith((".html", ".htm")):
        raise argparse.ArgumentTypeError(f"{text} does not end in .html")
    return place


class Once(argparse.Action):
    """For an option whose second value would replace the first without a word."""

    def __call__(
        self, parser: Any, namespace: Any, values: Any, option_string: Any = None
    ) -> None:
        if getattr(namespace, self.dest) is not self.default:
            advice = ". For several, use --questions" * self.dest.startswith("prompt")
            raise argparse.ArgumentError(self, f"it can be given only once{advice}")
        setattr(namespace, self.dest, values)
