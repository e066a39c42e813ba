# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""--follow, with a model that names the frames that it is given."""

import os
import time
from contextlib import closing
from pathlib import Path

import pytest

from tests.entrypoints.caption.live.footage import footage
from tests.entrypoints.caption.live.watcher import frames_of
from tests.entrypoints.launchers.harness import read_lines, until
from vllm.entrypoints.caption import api
from vllm.entrypoints.caption.live import following, writers

from .harness import OUT, caption
from .live_harness import caption_during, having, model  # noqa: F401

# ruff: noqa: F811


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(following, "_POLL_SECONDS", 0.05)
    monkeypatch.setattr(following, "_ENDED_SECONDS", 0.3)
    monkeypatch.setattr(writers, "CLOSED_SECONDS", 0.1)
    Path("in").mkdir()


def clip(first, form="mp4"):
    return footage(seconds=2, first=first, form=form)


def all_frames(lines):
    return sorted(n for line in lines for n in frames_of(line))


def until_frames(count):
    return lambda wait: wait(lambda lines: len(all_frames(lines)) >= count)


@pytest.mark.parametrize(
    ("codec", "form", "name"),
    [
        ("h264", "mpegts", "a.ts"),
        ("hevc", "matroska", "a.mkv"),
        ("h264", "fragments", "a.mp4"),
        ("h264", "flv", "a.flv"),
    ],
)
def test_a_growing_file_is_captioned_as_it_grows_and_resumed(model, codec, form, name):
    data = footage(codec, 20, group=25, form=form)
    command = name, "--follow", "--window=3", "--server", model.url
    with open(name, "wb", buffering=0) as file:
        file.write(data[: len(data) * 6 // 10])
        early = caption_during(until_frames(150), *command)
        assert {line["end"] - line["start"] for line in early} == {3}

        def write_the_rest(wait):
            for at in range(file.tell(), len(data), 999):
                file.write(data[at : at + 999])
                time.sleep(0.01)
            file.close()
            until_frames(500)(wait)

        lines = having(caption_during(write_the_rest, *command))
    assert [line["id"] for line in lines] == [
        f"{Path(name).absolute()}#t={t},{min(t + 3, 20)}" for t in range(0, 20, 3)
    ]
    assert all_frames(lines) == list(range(500))
    assert lines[1]["timestamps"][:2] == [3, 3.04] and "camera" not in lines[1]


def test_a_file_that_goes_on_after_its_end_or_is_replaced_loses_nothing(model):
    file, command = Path("a.ts"), ("a.ts", "--follow", "--window=3")
    file.write_bytes(footage(seconds=4))
    caption_during(until_frames(100), *command, "--server", model.url)

    def script(wait):
        with file.open("ab") as more:
            more.write(footage(seconds=4, first=100))
        until_frames(200)(wait)
        file.write_bytes(footage(seconds=4, first=200))
        until_frames(300)(wait)

    lines = caption_during(script, *command, "--server", model.url)
    assert all_frames(lines) == list(range(300))
    assert len({line["id"] for line in lines}) == len(lines)
    assert len({line["source_id"] for line in lines}) == 2


def test_a_file_that_is_overwritten_while_it_is_read_starts_again(model):
    def script(wait):
        with open("a.ts", "wb", buffering=0) as file:
            file.write(footage())
            until_frames(150)(wait)
            os.pwrite(file.fileno(), footage(seconds=12, first=200), 0)
        wait(lambda lines: 499 in all_frames(lines))

    options = "--follow", "--window=3", "--max-inflight=1", "--server", model.url
    seen = all_frames(caption_during(script, "a.ts", *options))
    assert seen == list(range(500))


def test_a_folder_s_files_are_taken_only_when_whole(model):
    halves = {"open.ts": clip(0, "mpegts"), "paused.mp4": clip(50)}

    def script(wait):
        Path("in/paused.mp4").write_bytes(halves["paused.mp4"][:1000])
        with open("in/open.ts", "wb", buffering=0) as file:
            file.write(halves["open.ts"][: 188 * 30])
            # These two are seen one after the other, and after the halves.
            for count, first in enumerate((100, 150), 1):
                Path(f"in/{first}.mp4").write_bytes(clip(first))
                wait(lambda lines, count=count: len(lines) >= count)
            assert len(read_lines()) == 2
            file.write(halves["open.ts"][188 * 30 :])
        with open("in/paused.mp4", "ab") as file:
            file.write(halves["paused.mp4"][1000:])
        wait(lambda lines: len(lines) >= 4)

    lines = caption_during(script, "in", "--follow", "--server", model.url)
    assert all_frames(lines) == list(range(200))
    assert all(line["id"] == line["path"] for line in lines)


@pytest.mark.parametrize("options", [[], ["--window=1", "--questions=q.json"]])
def test_a_folder_resumes_a_finite_job_and_itself(model, options):
    Path("q.json").write_text('{"a": "Who?", "b": "Where?"}')
    command, times = ["in", "--server", model.url, *options], 2 if options else 1
    for first in (0, 50, 100):
        Path(f"in/{first}.mp4").write_bytes(clip(first))
    assert caption(*command) == 0
    *kept, last = OUT.read_text().splitlines(True)
    OUT.write_text("".join(kept) + last[:30])
    os.utime("in/0.mp4", (1, 1))
    Path("in/later").mkdir()
    for first in (150, 200):
        Path("in/later/z.mp4").write_bytes(clip(first))
        lines = caption_during(until_frames(times * (first + 50)), *command, "--follow")
        assert all_frames(lines) == sorted([*range(first + 50)] * times)
        assert len({line["id"] for line in lines}) == len(lines)


def test_a_file_that_stays_broken_gets_one_line(model, monkeypatch):
    monkeypatch.setattr(writers, "CUT_SECONDS", 0.2)
    Path("in/a.mp4").write_bytes(clip(0)[:1000])
    command = "in/*.mp4", "--follow", "--window=2", "--server", model.url
    caption_during(lambda wait: wait(len), *command)
    Path("in/b.mp4").write_bytes(clip(0))
    monkeypatch.setattr(writers, "CUT_SECONDS", 0)
    broken, whole = caption_during(lambda wait: wait(having), *command)
    assert "Cannot split it" in broken["error"] and whole["path"].endswith("b.mp4")


def test_a_writer_that_cannot_be_seen_is_given_time(monkeypatch):
    (file := Path("a.ts")).touch()
    monkeypatch.setattr(writers, "_is_shared", lambda folder: True)
    still = writers.Stillness(None)
    assert not still.is_at_rest(file, 0)
    monkeypatch.setattr(writers, "UNKNOWN_SECONDS", 0.05)
    until(lambda: still.is_at_rest(file, 0))


def test_python_follows_a_folder(model):
    Path("in/a.mp4").write_bytes(clip(0))
    rows = [{"path": "in", "prompt": "What?"}]
    with closing(api.caption(rows, follow=True, server=model.url)) as results:
        assert next(results).prompt == "What?"
        Path("in/b.mp4").write_bytes(clip(50))
        assert next(results).caption == str(list(range(50, 100)))


@pytest.mark.parametrize("option", ["--summarize", "--skip=duplicate"])
def test_what_needs_an_end_is_refused(model, capfd, option):
    assert caption("in", "--follow", "--window=1", option, "--server", model.url) == 2
    assert "does not go with cameras or --follow" in capfd.readouterr().err
