# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Results come while the rest of a job is still being found."""

import json
import os
import shutil
import signal
import subprocess
import threading
from itertools import count, islice
from pathlib import Path

import pytest

from tests.entrypoints.launchers.harness import (
    alive,
    engine_pids,
    events,
    make_clips,
    numbered,
    read_lines,
    running,
    until,
)
from vllm.entrypoints.caption import api
from vllm.entrypoints.caption.pieces import survey

from ..samples import BIKES
from .harness import caption


def measuring_waits(monkeypatch, name, condition):
    measure = survey.measure

    def late(clip, kinds):
        if clip.path.endswith(name):
            until(condition)
        return measure(clip, kinds)

    monkeypatch.setattr(survey, "measure", late)


def test_a_slow_recording_holds_up_neither_the_engine_nor_others(
    fake_engine, monkeypatch
):
    for name in "abc":
        shutil.copy(BIKES, f"{name}.mp4")
    run = ("--model=m", "--window=5")
    measuring_waits(monkeypatch, "a.mp4", lambda: events("options"))
    assert caption("a.mp4", *run) == 0
    # Also in a run that resumes.
    measuring_waits(monkeypatch, "b.mp4", lambda: len(read_lines()) == 4)
    assert caption("a.mp4", "b.mp4", "c.mp4", *run) == 0
    assert [Path(line["path"]).stem for line in read_lines()] == list("aaccbb")
    assert caption("a.mp4", "b.mp4", "c.mp4", *run) == 0
    assert (len(events("options")), len(events("clip"))) == (2, 6)


def test_an_engine_that_nothing_needs_is_not_waited_for(fake_engine):
    Path("loading").touch()
    assert caption(make_clips("No video"), "--model=m", "--window=5") == 1
    assert read_lines()[0]["error"].startswith("Cannot split it")


def test_a_piece_that_two_rows_share_is_asked_about_once(server, capsys):
    shutil.copy(BIKES, "a.mp4")
    Path("m.csv").write_text("path,start,end\na.mp4,0,6\na.mp4,3,9")
    for _ in range(2):
        assert caption("m.csv", server, "--window=3") == 0
        assert "out.jsonl: 3 captioned, 0 failed\n" in capsys.readouterr().err
    assert sorted(event["times"] for event in events("times")) == ["0,3", "3,6", "6,9"]

    Path("m.csv").write_text("path,start,end,prompt\na.mp4,0,6,A\na.mp4,3,9,B")
    assert caption("m.csv", server, "--window=3", "-o", "other.jsonl") == 2
    assert "Give each row its own id" in capsys.readouterr().err


def test_standard_output_gets_each_line_at_once_and_nothing_else(fake_engine):
    make_clips("a", "bad 1", "held", "held")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    command = ("caption", "clips", "-o", "-", "--model=m", "--max-inflight=3")
    with running(*command, "--seed=1", **pipes) as job:
        lines = map(json.loads, islice(job.stdout, 2))
        assert {line.get("caption") for line in lines} == {
            None,
            "Describe this video. a",
        }
        job.stdout.close()
        Path("go").touch()
        assert job.wait(120) == 128 + signal.SIGPIPE
        said = job.stderr.read()
    assert "1 captioned, 1 failed" in said and "Traceback" not in said
    assert not alive(engine_pids())
    assert sorted(os.listdir()) == ["clips", "events", "go"]


def test_what_needs_a_stored_output_is_refused(server, capfd):
    for option in ("--export=a.csv", "--report=a.html", "--retry-failed"):
        assert caption(make_clips("a"), server, "-o", "-", option) == 2
    assert caption("clips", server, "-o", "./-") == 0
    assert capfd.readouterr().out == "" and len(read_lines("-")) == 1


@pytest.mark.parametrize("options", [{}, {"questions": {"a": "A?", "b": "B?"}}])
@pytest.mark.parametrize("window", [None, 20])
def test_a_result_comes_while_the_generator_waits(start_server, options, window):
    seen = threading.Event()

    def rows():
        for _ in range(2):
            yield BIKES
            assert seen.wait(60)
            seen.clear()
        raise KeyError("The caller's own")

    results = api.caption(rows(), server=start_server()[1], window=window, **options)
    for _ in range(2):
        assert all(r.caption for r in islice(results, 2 if options else 1))
        seen.set()
    with pytest.raises(KeyError, match="The caller's own"):
        next(results)


def test_results_that_are_under_way_come_before_the_generators_error(start_server):
    def rows():
        yield from Path(make_clips(*numbered("slow", 5))).iterdir()
        raise KeyError

    results = api.caption(rows(), server=start_server()[1])
    assert len(list(islice(results, 5))) == 5
    with pytest.raises(KeyError):
        next(results)


def test_a_caller_who_takes_no_results_stops_the_rows(start_server):
    make_clips("a")
    numbers = count()
    results = api.caption(
        ({"id": n, "path": "clips/000.mp4"} for n in numbers), server=start_server()[1]
    )
    next(results)
    until(lambda: len(events("clip")) > 64)
    assert not threading.Event().wait(1) and next(numbers) <= 2 * 64 + 2
    results.close()


def test_the_function_splits_recordings(start_server):
    results = api.caption([BIKES], server=start_server()[1], window=6, stride=4)
    assert sorted((r.start, r.end) for r in results) == [(0, 6), (4, 10)]
    with pytest.raises(ValueError, match="needs --window"):
        api.caption([BIKES], stride=4)
