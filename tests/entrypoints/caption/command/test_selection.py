# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
import json
import shutil
from pathlib import Path

import pytest

from tests.entrypoints.launchers.harness import events, make_clips, numbered, read_lines

from ..samples import BIKES
from ..web import site  # noqa: F401
from .harness import OUT, caption, captioned

# ruff: noqa: F811


def test_shards_cover_the_job_once_in_any_order_and_join_with_cat(server):
    texts = numbered("clip", 30)
    files = sorted(Path(make_clips(*texts)).iterdir())
    for number, inputs in enumerate([files, files[::-1], ["clips"]]):
        assert caption(*inputs, server, f"--shard={number}/3", "-o", f"{number}") == 0
    assert all(read_lines(name) for name in "012")
    OUT.write_text("".join(Path(name).read_text() for name in "012"))
    assert caption("clips", server) == 0
    assert (captioned(), len(events("clip"))) == (sorted(texts), 30)


@pytest.mark.parametrize("shard", ["3/3", "1", "-1/2"])
def test_shards_count_from_0(capsys, shard):
    with pytest.raises(SystemExit):
        caption("clips", f"--shard={shard}")
    assert "from 0 to N-1" in capsys.readouterr().err


def test_a_sample_is_seeded_and_the_job_goes_on_from_it(server):
    make_clips(*numbered("clip", 40))
    for options, lines in [
        (["--sample=5"], 5),
        (["--sample=5"], 5),
        (["--sample=9"], 9),
    ]:
        assert caption("clips", server, *options) == 0
        assert len(read_lines()) == lines
    assert caption("clips", server, "--sample=9", "--sample-seed=1") == 0
    assert 9 < len(read_lines()) <= 18
    assert caption("clips", server) == 0
    assert len(events("clip")) == 40
    assert caption(BIKES, server, "--window=1", "--sample=3", "-o", "pieces") == 0
    assert len(read_lines("pieces")) == 3


@pytest.mark.parametrize(
    ("options", "figures"),
    [
        ([], "3\nRequests: 3\nHours: 0.004 (1 could not be read)\nBytes: 510kB (1"),
        (["--window=4"], "4\nRequests: 4\nHours: 0.004\nBytes: 510kB\nBad rows: 2"),
    ],
)
def test_a_dry_run_counts_and_starts_nothing(fake_engine, capsys, options, figures):
    shutil.copy(BIKES, "a.mp4")
    Path("m.csv").write_text("path,start,end\na.mp4,1,5\na.mp4\ngone.mp4\n,1")
    assert caption("m.csv", "--dry-run", "--prompt=Why?", *options) == 0
    counts, _, request = capsys.readouterr().out.partition("First request:")
    assert counts.startswith(f"Clips: 4\nPieces: {figures}")
    video, text = json.loads(request)["messages"][0]["content"]
    assert video["video_url"]["url"] == f"{Path('a.mp4').absolute().as_uri()}#t=1,5"
    assert text["text"] == "Why?"
    assert not OUT.exists() and events("options") == []


def test_a_dry_run_counts_a_bad_row_once_for_all_its_questions(capsys):
    Path("a.mp4").write_text("a")
    Path("q.yaml").write_text("place: Where?\ntime: When?")
    Path("m.csv").write_text("path,start,end\na.mp4,1,5\n,1")
    assert caption("m.csv", "--dry-run", "--questions=q.yaml") == 0
    said = capsys.readouterr().out
    assert "Requests: 2\n" in said and "Bad rows: 1," in said


def test_a_dry_run_shows_the_prompt_but_no_signature(site, capsys):
    shutil.copy(BIKES, "a.mp4")
    prompt = "indoor/outdoor?\nday/night?a=1"
    assert (
        caption(f"{site.url}/a.mp4?sig=secret#t=1,2", "--dry-run", f"--prompt={prompt}")
        == 0
    )
    request = json.loads(capsys.readouterr().out.partition("First request:")[2])
    video, text = request["messages"][0]["content"]
    assert (video["video_url"]["url"], text["text"]) == (
        f"{site.url}/a.mp4?...#t=1,2",
        prompt,
    )


@pytest.mark.parametrize("options", [[], ["--window=4"]])
@pytest.mark.parametrize("name", ["gone.mp4", "m.csv"])
def test_a_dry_run_fails_if_nothing_can_be_read(capsys, name, options):
    Path("m.csv").write_text(f"path\n{name}")
    assert caption("m.csv", "--dry-run", *options) == 2
    assert "No input can be read here" in capsys.readouterr().err
