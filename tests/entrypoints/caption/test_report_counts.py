# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""An output's lines, gathered into pieces and counted."""

import json
from contextlib import closing

import pytest

from vllm.entrypoints.caption.job import CaptionError
from vllm.entrypoints.caption.outputs.report import counts as counting
from vllm.entrypoints.caption.outputs.report.contents import as_json
from vllm.entrypoints.caption.outputs.report.counts import Counts
from vllm.entrypoints.caption.outputs.report.grouping import SortedLines

from .samples import store, stored


def asked(name, question, **more):
    return {"id": f"{name}#q={question}", "question": question, **more}


def counted(*lines):
    store(*lines)
    counts = Counts()
    with closing(SortedLines()) as copy:
        for piece in copy.pieces(stored(), 1000):
            counts.add(piece, copy.questions)
    return [
        (field["name"], field.get("note") or {v: n for v, _, n in field["values"]})
        for field in counts.fields()
    ]


def test_pieces_come_by_name_and_time_with_all_their_questions():
    store(
        asked("late", "b", path="/10.mp4", start=20, caption="x"),
        asked("early", "a", path="/10.mp4", start=3, end=4, caption="x"),
        {"id": "sum", "path": "/10.mp4", "summarizes": 2, "caption": "x"},
        {"id": "two", "path": "/2.mp4", "caption": "x"},
        {"id": "padded", "path": "/02.mp4", "start": 1, "caption": "x"},
        # A failure keeps the end that was asked for, and a caption has the real one.
        asked("early", "b", path="/10.mp4", start=3, end=9, error="x"),
    )
    with closing(SortedLines()) as copy:
        pieces = list(copy.pieces(stored(), 1000))
    ids = [[line.id for line in piece.lines] for piece in pieces]
    assert ids[2:] == [["sum"], ["early#q=a", "early#q=b"], ["late#q=b"]]
    assert len({piece.recording for piece in pieces}) == 3


def test_each_piece_has_one_result_and_counts_once_for_a_value():
    black = {"error": "It is black", "skipped": "black"}
    assert counted(
        asked("whole", "a", caption="x", finish_reason="length"),
        asked("whole", "Result", caption="x", labels=["red", "red", 1]),
        asked("half", "a", caption="x"),
        asked("half", "Result", error="Cannot read /a/talk.mp4 at byte 12"),
        asked("running", "a", caption="x"),
        asked("bad", "a", path="/b.mp4", error="Cannot read /b.mp4 at byte 3"),
        asked("bad", "Result", path="/b.mp4", error="Cannot read /b.mp4 at byte 4"),
        asked("dark", "a", **black),
        asked("dark", "Result", **black),
        {"id": "sum", "summarizes": 2, "error": "HTTP 500"},
    ) == [
        ("Result", {"partly captioned": 2, "captioned": 1, "failed": 1, "skipped": 1}),
        ("Failed because", {"Cannot read … at byte …": 2}),
        ("Skipped because", {"black": 1}),
        ("Warnings", {"answer cut short": 1}),
        ("Result", {"red": 1, "1": 1}),
        ("Summaries", {"failed: HTTP 500": 1}),
    ]


def test_a_field_with_too_many_values_has_no_wrong_count(monkeypatch):
    monkeypatch.setattr(counting, "_MOST_VALUES", 25)
    labels = ({"many": n // 2, "free": n if n < 22 else []} for n in range(60))
    found = dict(counted(*({"caption": "x", "labels": each} for each in labels)))
    assert "too many" in found["labels.many"]
    assert found["labels.free"] == "All its 22 values differ."


def test_any_text_and_number_becomes_json_that_cannot_end_its_element():
    text = as_json(["</script><!--", "\udc80é", float("nan")])
    assert "<" not in text and json.loads(text) == ["</script><!--", "?é", None]


def test_a_full_temporary_folder_is_named():
    store(*[{"caption": "x" * 5000}] * 9)
    with closing(SortedLines()) as copy, pytest.raises(CaptionError, match="TMPDIR"):
        copy._copy.execute("PRAGMA max_page_count = 4")
        list(copy.pieces(stored(), 1000))
