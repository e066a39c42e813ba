# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The notes that a summary is made from, and its rounds."""

import asyncio
import random

import pytest
import regex as re

from vllm.entrypoints.caption.job.record import Record
from vllm.entrypoints.caption.summaries.notes import as_text, survey
from vllm.entrypoints.caption.summaries.rounds import summary_of


def line(**fields):
    asked = {"model": "m", "prompt": "p", "prompt_source": "command"}
    return Record(**{"id": "a", "path": "/a.mp4"} | asked | fields)


def test_notes_are_in_the_order_of_time_and_hold_shared_speech_once():
    speech = [{"start": 3725.5, "end": 3727, "text": "Hello."}]
    late = {"start": 3720, "end": 3730, "transcript": speech}
    lines = [
        line(question="who", caption="A cook.", **late),
        line(question="where", error="It failed.", **late),
        line(start=5, end=65, caption="A kitchen.\n\nIt is empty."),
    ]
    assert as_text(lines).splitlines() == [
        "[00:05 to 01:05] Description: A kitchen. It is empty.",
        "[1:02:00 to 1:02:10] who: A cook.",
        "[1:02:05] Speech: Hello.",
    ]


def test_a_digest_goes_by_what_is_noted_and_not_by_the_lines_order():
    def digest(lines):
        (recording,) = survey(enumerate(lines)).values()
        return recording.notes_sha256

    lines = [line(start=n, end=n + 1, caption=f"Scene {n}") for n in range(9)]
    assert digest(lines) == digest([*random.sample(lines, 9), line(error="No.")])
    assert digest(lines) != digest(lines[1:])
    assert digest(lines) != digest([line(start=0, end=1, caption="Other"), *lines[1:]])


def summed_up(notes, context, answer):
    asked = []

    async def ask(text):
        asked.append(text)
        return line(error="No.") if len(text) > context else line(caption=answer(text))

    return asyncio.run(summary_of(notes, ask)), asked


def span(text):
    """`FIRST-LAST`, if the numbers and spans in it follow each other without a gap."""
    spans = [tuple(map(int, pair)) for pair in re.findall(r"<(\d+)-(\d+)>", text)]
    assert all(a[1] + 1 == b[0] for a, b in zip(spans, spans[1:]))
    return f"<{spans[0][0]}-{spans[-1][1]}> " + "and so on " * 5


@pytest.mark.parametrize("mark", ["\n", " "], ids=["many notes", "one long note"])
def test_every_note_reaches_the_summary_through_several_rounds(mark):
    notes = mark.join(f"<{n}-{n}>" for n in range(2000))
    summary, asked = summed_up(notes, 600, span)
    assert summary.caption.startswith("<0-1999>")
    assert sum(text.startswith("Part 1:") and len(text) <= 600 for text in asked) > 1


def test_summaries_that_grow_no_shorter_end_in_an_error():
    summary, _ = summed_up("word " * 400, 300, lambda _: "word " * 59)
    assert summary.caption is None and "Lower --max-tokens" in summary.error


def test_a_failure_of_another_cause_costs_few_requests():
    summary, asked = summed_up("字" * 100_000, 0, None)
    assert summary.error == "No." and len(asked) < 12
