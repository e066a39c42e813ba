# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
import os
import threading
import time
from contextlib import closing
from pathlib import Path

import pytest

from vllm.entrypoints.caption.job import CaptionError
from vllm.entrypoints.caption.job.clip import Clip
from vllm.entrypoints.caption.job.file_version import FileVersion
from vllm.entrypoints.caption.job.record import Record
from vllm.entrypoints.caption.job.spec import CaptionJob, make_job
from vllm.entrypoints.caption.outputs.jsonl import Output
from vllm.entrypoints.caption.resuming import clip_list
from vllm.entrypoints.caption.resuming.ledger import Ledger
from vllm.entrypoints.caption.resuming.resume import Retries, resume


def test_ids_with_one_hash_stay_apart(monkeypatch):
    monkeypatch.setattr(clip_list, "hash", len, raising=False)
    ledger = Ledger(Clip(name, name) for name in ("/a", "/b", "/a", "/cc"))
    ledger.tick(Record.of(CaptionJob("m", "p", 1), Clip("/b", "/b"), caption="Done."))
    assert [clip.id for clip in ledger.pending()] == ["/a", "/cc"]
    assert (ledger.merged, ledger.is_pending("/z")) == (1, False)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (Clip("1", "/b.mp4"), "both have the id '1'"),
        (Clip("1", "/a.mp4", "Why?"), "Give each row its own id"),
    ],
)
def test_different_clips_cannot_share_an_id(other, message):
    with pytest.raises(CaptionError, match=message):
        Ledger([Clip("1", "/a.mp4"), other])


@pytest.mark.parametrize("odd_line", [b"", b"\n"])
def test_only_the_lines_to_be_redone_are_removed(odd_line):
    """A blank line takes its block through the slower reader."""
    job, clips = make_job().with_model("m"), [Clip(name, f"/{name}") for name in "abcd"]
    outcomes = [
        {"caption": "A"},
        {"error": "B"},
        {"caption": "C", "finish_reason": "length"},
    ]
    lines = [
        Record.of(job, clip, **its).to_line() for clip, its in zip(clips, outcomes)
    ]
    Path("out").write_bytes(odd_line + b"".join(lines))
    for options, pending, kept in [
        ({}, "d", lines),
        ({"failed": True}, "bd", lines[::2]),
        ({"truncated": True}, "bcd", lines[:1]),
    ]:
        with closing(Output(Path("out"))) as output:
            resume(ledger := Ledger(clips), job, output, Retries(**options))
        assert [clip.id for clip in ledger.pending()] == list(pending)
        assert Path("out").read_bytes() == odd_line + b"".join(kept)


@pytest.mark.parametrize("is_slow", [False, True])
def test_a_slow_disk_is_asked_in_threads_with_the_same_result(monkeypatch, is_slow):
    job, stat, askers = make_job().with_model("m"), os.stat, set()
    files = [Path(f"{number}.mp4").absolute() for number in range(40)]
    clips = [Clip(file.name, str(file)) for file in files]
    with closing(Output(Path("out"))) as output:
        for file, clip in zip(files, clips):
            file.touch()
            version = str(FileVersion.of_status(file.stat()))
            output.append(Record.of(job, clip, caption="A", file_version=version))
        for number in (3, 30):
            files[number].write_text("new")

        def watched(path, **options):
            askers.add(threading.get_ident())
            if is_slow:
                time.sleep(0.002)
            return stat(path, **options)

        monkeypatch.setattr(os, "stat", watched)
        resume(ledger := Ledger(clips), job, output, Retries())
    assert [clip.id for clip in ledger.pending()] == ["3.mp4", "30.mp4"]
    assert (len(askers) > 1) == is_slow
