# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""`--summarize`, with a stand-in for the model."""

import json
from pathlib import Path

import numpy as np
import pytest
import regex as re

from tests.entrypoints.launchers.harness import events, make_clips, read_lines

from ..spoken import RATE, film
from .harness import OUT, caption
from .listener import chat  # noqa: F401


@pytest.fixture
def model(chat):  # noqa: F811
    """It names each piece's range, and sums notes up as the ranges that they name."""

    def answer(request):
        if request["url"]:
            return chat.faults.get(
                part := request["url"].partition("#t=")[2], f"<{part}>"
            )
        if len(request["text"]) > chat.context:
            return 400
        return "".join(re.findall("<.*?>", request["text"]))

    chat.answer, chat.context, chat.faults = answer, 10_000, {}
    return chat


@pytest.fixture
def job(model):
    for name, seconds in (("a.mp4", 6), ("b.mp4", 4)):
        film(name, np.zeros(seconds * RATE), "-an")
    return "a.mp4", "b.mp4", "--window=2", f"--server={model.url}", "--send-paths"


def summaries():
    found = [line for line in read_lines() if "summarizes" in line]
    by_name = {Path(line["source_id"]).name: line for line in found}
    assert len(by_name) == len(found)
    return by_name


def texts():
    return {name: line.get("caption") for name, line in summaries().items()}


def asked_for_summaries(model):
    asked = [request for request in model.asked if not request["url"]]
    model.asked.clear()
    return [request for request in asked if request["text"] != "Hello."]


def test_each_recording_gets_one_line_once(job, model, capsys):
    assert caption(*job, "--summarize") == 0
    assert "Summaries: 2 done, 0 failed" in capsys.readouterr().err
    assert texts() == {"a.mp4": "<0,2><2,4><4,6>", "b.mp4": "<0,2><2,4>"}
    line = summaries()["a.mp4"]
    assert line["summarizes"] == 3 and line["id"] == f"{line['path']}#summary"
    assert not line.keys() & {"start", "end", "question"}

    before = OUT.read_text()
    model.asked.clear()
    exports = "--export=out.csv", "--export=out.vtt", "--report=out.html"
    assert caption(*job, "--summarize", *exports) == caption(*job) == 0
    assert OUT.read_text() == before and not model.asked
    assert Path("out/a.vtt").read_text().count("-->") == 3


def test_a_finished_job_can_be_summed_up_and_then_with_another_prompt(job, model):
    assert caption(*job) == 0
    model.asked.clear()
    assert caption(*job, "--summarize") == 0
    assert len(model.asked) == len(summaries()) == 2
    assert caption(*job, "--summarize", "--summary-prompt=List them.") == 0
    assert model.asked[-1]["text"].endswith("\n\nList them.")
    assert [line["prompt"] for line in summaries().values()] == ["List them."] * 2


def test_a_summary_is_redone_when_its_pieces_change(job, model):
    model.faults["4,6"] = 400
    assert caption(*job, "--summarize") == 1
    assert texts()["a.mp4"] == "<0,2><2,4>" and summaries()["a.mp4"]["summarizes"] == 2
    model.faults.clear()
    model.asked.clear()
    assert caption(*job, "--summarize", "--retry-failed") == 0
    assert texts()["a.mp4"] == "<0,2><2,4><4,6>"
    assert len(asked_for_summaries(model)) == 1

    film("b.mp4", np.zeros(2 * RATE), "-an")
    assert caption(*job) == 0
    assert summaries().keys() == {"a.mp4"}
    assert caption(*job, "--summarize") == 0
    assert texts()["b.mp4"] == "<0,2>"


def test_notes_that_overflow_the_context_take_several_rounds(job, model):
    film("a.mp4", np.zeros(60 * RATE), "-an")
    model.context = 500
    assert caption(*job, "--summarize") == 0
    assert texts()["a.mp4"] == "".join(f"<{n},{n + 2}>" for n in range(0, 60, 2))
    assert any("Part 2: " in request["text"] for request in model.asked)


def test_a_failed_or_cut_summary_is_tried_again_only_on_request(job, model, capsys):
    usual = model.answer

    def answer(request):
        if request["url"]:
            return usual(request)
        return 400 if "<4,6>" in request["text"] else "It is..."

    model.answer = answer
    assert caption(*job, "--summarize") == 1
    assert "Summaries: 1 done (1 cut short), 1 failed" in capsys.readouterr().err
    model.answer = usual
    assert caption(*job, "--summarize") == 1
    assert texts() == {"a.mp4": None, "b.mp4": "It is..."}
    assert caption(*job, "--summarize", "--retry-failed", "--retry-truncated") == 0
    assert texts() == {"a.mp4": "<0,2><2,4><4,6>", "b.mp4": "<0,2><2,4>"}


def test_listed_ranges_with_a_schema_are_summed_up_in_words(chat):  # noqa: F811
    chat.answer = lambda request: '{"people": 2}' if request["url"] else "In short."
    Path("a.mp4").touch()
    Path("m.csv").write_text("id,path,start,end\nx,a.mp4,0,5\ny,a.mp4,5,9")
    options = '--json-schema={"type": "object"}', "--system-prompt=Count."
    for _ in range(2):
        assert caption("m.csv", f"--server={chat.url}", *options, "--summarize") == 0
    assert texts() == {"a.mp4": "In short."}
    (request,) = asked_for_summaries(chat)
    assert request["text"].count('{"people": 2}') == 2
    assert len(request["messages"]) == 1 and "response_format" not in request


def test_on_standard_output(job, capfd):
    assert caption(*job, "--summarize", "-o", "-") == 0
    lines = map(json.loads, capfd.readouterr().out.splitlines())
    assert sorted(line.get("summarizes", 0) for line in lines) == [0] * 5 + [2, 3]


def test_the_engine_starts_once_and_not_at_all_for_a_finished_job(fake_engine):
    for _ in range(2):
        assert caption(make_clips("one", "two"), "--summarize") == 0
    assert len(summaries()) == 2 and len(events("options")) == 1
