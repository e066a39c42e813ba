# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
from pathlib import Path

import pytest

from vllm.entrypoints.caption.job import CaptionError
from vllm.entrypoints.caption.job.spec import CaptionJob
from vllm.entrypoints.caption.outputs.where.choosing import choose, foresee
from vllm.entrypoints.caption.outputs.where.condition import Condition
from vllm.entrypoints.caption.outputs.where.examples import any_line, lines_of

from .samples import store, stored

LINES = [
    {
        "caption": "A Dog",
        "labels": {"tags": ["dog"], "light": {"day": True}, "n": 1, "my mood": "calm"},
        "facts": {"height": 720, "brightness": 0.5},
        "transcript": [{"start": 0, "end": 1, "text": t} for t in (" Good", "day")],
        "start": 0,
        "end": 4,
    },
    {
        "caption": "It's dark",
        "labels": {"tags": [], "things": [{"name": "car"}], "n": "many"}
        | {"none": [], "unsure": None},
        "facts": {"height": 480, "brightness": 0.01},
        "columns": {"year": "2020"},
        "start": 4.0,
        "end": 5.5,
    },
    {"error": "It is black", "skipped": "black"},
]


def chosen(text):
    records, count, _ = choose(Condition(text), stored, [any_line()])
    assert count == len(ids := [record.id for record in records()])
    return "".join(ids)


@pytest.mark.parametrize(
    ("text", "ids"),
    [
        ("facts.brightness > 0.1 AND facts.height >= 720", "0"),
        ("NOT facts.brightness > 0.1", "1"),
        ("'dog' IN labels.tags OR skipped = 'black'", "02"),
        ("labels.light.day", "0"),
        ('"end" - start < 2', "1"),
        ("""labels."my mood" == 'calm' AND "facts.height" = 720""", "0"),
        ("labels IS NULL OR labels.n = 'many'", "12"),
        ("labels.n = '1'", "0"),
        ("caption.lower() LIKE '%dog'", "0"),
        ("caption = 'It''s dark' -- A note", "1"),
        ("columns.year::INT = 2020", "1"),
        ("transcript_text = 'Good day'", "0"),
        ("len(list_filter(labels.things, lambda t: t.name = 'car')) > 0", "1"),
        ("duplicate_of IS NULL AND duration IS NULL", "012"),
        ("duplicate_of LIKE 'a%'", ""),
        ("row_number() OVER (ORDER BY facts.height NULLS LAST) = 1", "1"),
        ("'dog' IN labels.none", ""),
        ("labels.unsure", ""),
        ("labels.unsure > 0.5 OR labels.unsure LIKE 'a' OR start = 0", "0"),
        ("true", "012"),
    ],
)
def test_a_condition_chooses_lines(text, ids):
    store(*LINES)
    assert chosen(text) == ids


def test_a_line_may_be_chosen_by_the_other_answers_about_its_piece():
    store(
        *(
            {
                "id": f"{piece}#q={name}",
                "question": name,
                "caption": "a",
                "labels": labels,
            }
            for piece, safe in (("a", True), ("b", False))
            for name, labels in (("text", None), ("check", {"safe": safe}))
        )
    )
    assert chosen("labels.safe") == "a#q=check"
    assert chosen("answers.check.labels.safe AND question = 'text'") == "a#q=text"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("facts.height >", "syntax error"),
        ("", "--where: "),
        ("end > 3", 'write the field as "end"'),
        (
            "label.tags IS NULL",
            "no line has the field label.tags. Did you mean labels.tags?",
        ),
        ("brightness > 0.1", "Did you mean facts.brightness"),
        ("facts.motion > 0", "come with --measure"),
        ('caption = "dog"', "single quotes"),
        ("columns.year > 2000", "VARCHAR"),
        ("facts.height", "must be true or false"),
        ("true; COPY (SELECT 1) TO 'made.csv'", "--where: "),
        ("(SELECT content FROM read_text('secret')) = 'x'", "only a line's fields"),
        ("EXISTS (FROM 'secret')", "only a line's fields"),
        ("current_setting('home_directory') = ''", "only a line's fields"),
        ("read_text('secret') IS NULL", "--where: "),
    ],
)
def test_a_mistake_is_named(text, message):
    store(*LINES)
    Path("secret").write_text("x")
    with pytest.raises(CaptionError, match=message):
        chosen(text)
    assert not Path("made.csv").exists()


SCHEMA = {
    "properties": {
        "mood": {"enum": ["calm"]},
        "tags": {"type": "array", "items": {"type": "string"}},
        "more": {"$ref": "#/$defs/more"},
    }
}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("labels.mood = 'calm' AND 'a' IN labels.tags AND facts.fps > 20", None),
        ("labels.more.deep[1] > 2 AND columns.year::INT > 2", None),
        ("labels.n = 'an earlier line has it'", None),
        ("labels.mod = 'calm'", "Did you mean labels.mood"),
        ("labels.mood > 3", "VARCHAR"),
        ("facts.motion > 3", "--measure"),
        ("columns.title = ''", "--keep-columns"),
        ("nonesuch(caption)", "nonesuch"),
    ],
)
def test_a_job_tells_which_fields_its_lines_will_have(text, message):
    store(*LINES)
    examples = lines_of(CaptionJob("m", "p", 9, SCHEMA), ["year"], measures=False)
    if message is None:
        foresee(Condition(text), stored, examples)
    else:
        with pytest.raises(CaptionError, match=message):
            foresee(Condition(text), stored, examples)
