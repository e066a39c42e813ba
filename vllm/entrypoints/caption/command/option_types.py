# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Read and check the values of the command's options. A bad one is a `ValueError`."""

import argparse
import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import regex as re

from ..job.media import SUFFIXES
from ..job.paths import local_file
from ..job.time_ranges import seconds_in
from ..requests.checks import json_object, prompt_text
from ..storage.bucket_paths import BucketPath, Target, in_bucket
from ..storage.text import read_text

# The output would no longer say what was asked, or the reply could not be read.
_OWN_FIELDS = ("messages", "model", "n", "stream", "response_format")
_LEAST_SECONDS = 0.01


def explained(read: Callable[[str], Any]) -> Callable[[str], Any]:
    """An option's `type`. argparse would hide the text of a `ValueError`."""

    def convert(text: str) -> Any:
        try:
            return read(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return convert


def extra_body(text: str) -> dict[str, Any]:
    fields = json_object(text)
    if taken := [name for name in _OWN_FIELDS if name in fields]:
        raise ValueError(f"it cannot set {taken[0]}")
    return fields


def prompt_file(name: str) -> str:
    return prompt_text(read_text(name).strip())


def count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ValueError(f"{text!r} is not a positive whole number")
    return int(text)


def positive(text: str) -> float:
    if not (number := not_negative(text)):
        raise ValueError("it must be more than 0")
    return number


def seconds(text: str) -> float:
    if (length := seconds_in(text) or 0) < _LEAST_SECONDS:
        raise ValueError(f"it must be at least {_LEAST_SECONDS} s")
    return length


def not_negative(text: str) -> float:
    with suppress(ValueError):
        if 0 <= (number := float(text)) < math.inf:
            return number
    raise ValueError(f"{text!r} is not a number from 0 up")


def names(text: str) -> list[str]:
    if not all(listed := [name.strip() for name in text.split(",")]):
        raise ValueError("give names, with commas between them")
    return listed


def media_kinds(text: str) -> tuple[str, ...]:
    if not (kinds := set(names(text))) <= SUFFIXES.keys():
        raise ValueError(f"the kinds are {', '.join(SUFFIXES)}")
    return tuple(kind for kind in SUFFIXES if kind in kinds)


def shard(text: str) -> tuple[int, int]:
    number, _, count = text.partition("/")
    if not (number.isdecimal() and count.isdecimal() and int(number) < int(count)):
        raise ValueError("it is I/N, with I from 0 to N-1, as in 0/8")
    return int(number), int(count)


def target(text: str) -> Target:
    if file := local_file(text):
        return file
    # The message does not quote it, as it may hold a credential.
    if not in_bucket(text) or not re.fullmatch(r"[^/]+//[^/@?#]+/[^?#]*[^/?#]", text):
        raise ValueError(
            "it must be a file, or an object such as s3://bucket/name, with no user "
            "and no query. gs:// and az:// work too"
        )
    return BucketPath(text)


def output(text: str) -> Target | None:
    """None stands for standard output."""
    return None if text == "-" else target(text)


def export_file(text: str) -> Target:
    place = target(text)
    if not text.lower().endswith((".parquet", ".csv", ".vtt")):
        raise ValueError(f"{text} must end in .parquet, .csv or .vtt")
    return place


def html_file(text: str) -> Target:
    place = target(text)
    if not text.lower().endswith((".html", ".htm")):
        raise ValueError(f"{text} does not end in .html")
    return place


class Once(argparse.Action):
    """Refuses a second value, which would replace the first without a word."""

    def __call__(
        self, parser: Any, namespace: Any, values: Any, option_string: Any = None
    ) -> None:
        if getattr(namespace, self.dest) is not self.default:
            advice = ". For several, use --questions" * self.dest.startswith("prompt")
            raise argparse.ArgumentError(self, f"it can be given only once{advice}")
        setattr(namespace, self.dest, values)
