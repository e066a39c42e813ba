# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The stored format, and going on from whatever a run left behind."""

import json
import os
import resource
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.entrypoints.launchers.harness import (
    events,
    make_clips,
    numbered,
    read_lines,
    running,
)
from vllm.entrypoints.caption.job.record import Record
from vllm.entrypoints.caption.outputs.jsonl import Output

from ..samples import VERSION_1
from .harness import OUT, caption, captioned


def test_version_1_is_resumed(server):
    shutil.copy(VERSION_1, OUT)
    rows = b"/clips/a.mp4\n/clips/b.mp4\nfile:///clips/caf%E9.mp4\nclips/000.mp4"
    Path("list.txt").write_bytes(rows)
    make_clips("new")
    assert caption("list.txt", server) == 1
    assert OUT.read_bytes().startswith(VERSION_1.read_bytes())
    assert [line["caption"] for line in read_lines()[4:]] == [
        "Describe this video. new"
    ]


def test_version_1_labels_are_resumed_under_the_same_schema(server):
    shutil.copy(VERSION_1.with_name("version_1_labels.jsonl"), OUT)
    schema = '--json-schema={"title": "Café", "required": ["cars"]}'
    assert caption(make_clips("new"), server, schema) == 0
    labels = [Record.from_line(line).labels for line in OUT.read_bytes().splitlines()]
    assert labels == [{"cars": 2}, {"clip": "new"}]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"my notes", "line 1: it is not JSON"),
        (b'{"custom_id": 1}', "line 1: it was not written by"),
        (b'{"format_version": 2}', "version 2, needs a newer"),
        (b'{"format_version": 1}\n', "it has no id"),
        (b'{"format_version": 1, "i\n' + VERSION_1.read_bytes(), "line 1: it is not"),
    ],
)
def test_a_file_that_is_not_ours_is_left_alone(server, capsys, content, message):
    OUT.write_bytes(content)
    assert caption(make_clips("a"), server) == 2
    assert message in capsys.readouterr().err
    assert OUT.read_bytes() == content


def test_other_settings_are_refused(fake_engine, capsys):
    Path("a.csv").write_text("id,path,prompt\n1,clips/000.mp4,\n2,clips/001.mp4,Own")
    Path("b.csv").write_text("id,path,prompt\n2,clips/001.mp4,Changed")
    Path("c.csv").write_text("id,path\n1,clips/001.mp4")
    make_clips("a", "b")
    more = make_clips("c", folder="more")
    assert caption("a.csv", "--model=m") == 0
    before = OUT.read_bytes()
    for arguments, message in [
        (["a.csv", "--model=n"], "the model m, not n"),
        (["a.csv", "--prompt=Why?"], "'Describe this video.', not 'Why?'"),
        ([more, "--prompt=Why?"], "'Describe this video.', not 'Why?'"),
        (["a.csv", "--json-schema={}"], "another --json-schema"),
        (["b.csv"], "the prompt 'Own', not 'Changed'"),
        (["c.csv"], "under the id '1'"),
    ]:
        assert caption("--model=m", *arguments) == 2
        assert message in capsys.readouterr().err
        assert OUT.read_bytes() == before
    assert caption(more, "--model=m") == 0
    assert captioned() == ["Own b", "a", "c"]


def test_failures_are_retried_on_request_and_only_for_these_inputs(server):
    make_clips("good", "bad 1")
    make_clips("bad 2", folder="other")
    os.symlink("real.jsonl", OUT)
    assert caption("clips", "other", server) == 1
    OUT.chmod(0o640)
    Path("mended").touch()
    assert caption("clips", server) == 1
    assert len(events("clip")) == 3

    assert caption("clips", server, "--retry-failed") == 0
    assert (captioned(), len(read_lines())) == (["bad 1", "good"], 3)
    assert len(events("clip")) == 4
    assert OUT.is_symlink() and OUT.stat().st_mode & 0o777 == 0o640


def test_failures_do_not_tie_an_output_to_their_settings(server):
    assert caption(make_clips("bad 1"), server, "--prompt=Wrong") == 1
    Path("mended").touch()
    assert caption("clips", server) == 0
    assert (captioned(), len(read_lines())) == (["bad 1"], 1)


def test_a_live_output_is_refused_even_after_it_is_rewritten(server, capsys):
    live = Output(OUT)
    live.remove({1})
    os.link(OUT, "alias.jsonl")
    assert caption(make_clips("a"), server, "-o", "alias.jsonl") == 2
    assert "Another run is writing to alias.jsonl" in capsys.readouterr().err
    live.close()
    assert caption("clips", server) == 0


def test_a_full_disk_loses_nothing(server):
    texts = numbered("clip", 20)
    with running(
        *("caption", make_clips(*texts), "-o", OUT, server),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (7000, 7000)),
        env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"},
        stderr=subprocess.PIPE,
    ) as process:
        assert b"Cannot write out.jsonl" in process.communicate(timeout=120)[1]
        assert process.returncode == 2
    assert 0 < len([json.loads(line) for line in OUT.read_text().splitlines()]) < 20
    assert caption("clips", server) == 0
    assert captioned() == sorted(texts)
