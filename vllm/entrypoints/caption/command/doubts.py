# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Options that are allowed, but probably do not do what was meant."""

from collections.abc import Iterable, Iterator

import regex as re

from ..inputs.packed import DECOMPRESSORS
from ..inputs.tables import column_key
from ..job.spec import CaptionJob

_OTHER_FORMATS = (".csv", ".tsv", ".parquet", ".vtt", ".xlsx", *DECOMPRESSORS)
_IN_BRACES = re.compile(r"(?<!\{)\{\s*(\w[\w .-]*)[^{}]*\}")


def doubts_about_output(name: str) -> Iterator[str]:
    if name.lower().endswith(_OTHER_FORMATS):
        yield f"{name} is plain JSON Lines, despite its name. See --export"


def doubts_about_prompts(
    job: CaptionJob, unused_columns: Iterable[str]
) -> Iterator[str]:
    """A warning for each column's name in braces that nothing fills in."""
    unused = set(map(column_key, unused_columns))
    where = "a question's template" if job.questions else "--prompt-template"
    for asked in job.questions.values() or [job]:
        if (
            job.speech_model
            and "{transcript}" in asked.prompt
            and not asked.is_template
        ):
            yield f"{{transcript}} is sent as it is. For the speech, put it in {where}"
        for field in _IN_BRACES.finditer(asked.prompt):
            if column_key(name := field[1].strip()) in unused:
                advice = f"For the row's cell, put {{{name}}} in {where}"
                yield f"{field[0]} is sent as it is. {advice}"
