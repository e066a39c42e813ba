# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A line counts only while it describes its clip's file."""

import json
import os
import shutil
from pathlib import Path

import av
import numpy as np
import pytest

from tests.entrypoints.launchers.harness import events, make_clips, read_lines
from vllm.entrypoints.caption.pieces import shot_finder, splitter

from ..fake_s3 import s3  # noqa: F401
from ..web import site, write_shard  # noqa: F401
from .harness import OUT, caption, captioned

# ruff: noqa: F811


def record(name, seconds, rate=2):
    with av.open(name, "w") as file:
        stream = file.add_stream("mpeg4", rate, width=32, height=32)
        for _ in range(seconds * rate):
            file.mux(
                stream.encode(av.VideoFrame.from_ndarray(np.zeros((32, 32, 3), "u1")))
            )
        file.mux(stream.encode())
    return name


def pieces():
    return sorted((line["start"], line["end"]) for line in read_lines())


def as_stored_without_versions():
    lines = [{k: v for k, v in x.items() if k != "file_version"} for x in read_lines()]
    OUT.write_text("".join(f"{json.dumps(line)}\n" for line in lines))


def listing(path, id_="1"):
    Path("m.csv").write_text(f"id,path\n{id_},{path}")
    return "m.csv"


def test_a_changed_file_is_redone_and_a_copied_one_is_not(server, capsys):
    assert caption(make_clips("same", "one", "bad 1", "gone"), server) == 1
    make_clips("same", "two", "mended")
    os.utime("clips/000.mp4", (1, 1))
    Path("m.txt").write_text("\n".join(f"clips/00{n}.mp4" for n in range(4)))
    Path("clips/003.mp4").unlink()
    assert caption("m.txt", server) == 0
    assert (captioned(), len(events("clip"))) == (["gone", "mended", "same", "two"], 6)
    assert "their files have changed: 2" in capsys.readouterr().err


def test_a_listing_shows_a_changed_object_and_a_shard_a_changed_member(s3, server):
    for text in ("one", "two"):
        s3.objects |= {"c/a.mp4": b"same", "c/b.mp4": text.encode()}
        write_shard(
            "s.tar", {"x.txt": text * 300, "a.mp4": "kept", "b.mp4": text.upper()}
        )
        assert caption("s3://b/c/", "s.tar", server) == 0
    assert (captioned(), len(events("clip"))) == (["TWO", "kept", "same", "two"], 6)


def test_a_changed_files_other_ranges_go_too(server):
    for text, start in [("one", 0), ("one", 1), ("other", 2)]:
        Path("m.csv").write_text(
            f"path,start,end\n{make_clips(text)}/000.mp4,{start},9"
        )
        assert caption("m.csv", server) == 0
        assert len(read_lines()) == (2 if start == 1 else 1)


@pytest.mark.parametrize("is_old", [False, True])
@pytest.mark.parametrize("is_remote", [False, True])
@pytest.mark.parametrize(
    ("seconds", "wanted"),
    [(6, [(0, 3), (3, 6)]), (3, [(0, 3)]), (8, [(0, 3), (3, 6), (6, 8)])],
)
def test_a_recording_of_another_length_has_only_its_new_pieces(
    server, site, is_old, is_remote, seconds, wanted
):
    run = (f"{site.url}/a.mp4" if is_remote else "a.mp4", server, "--window=3")
    record("a.mp4", 4)
    assert caption(*run) == 0
    if is_old:
        as_stored_without_versions()
    assert caption(*run) == 0 and len(events("clip")) == 2
    record("a.mp4", seconds)
    assert caption(*run) == 0
    assert (pieces(), len(events("clip"))) == (wanted, 2 + len(wanted))


def test_old_pieces_stay_beside_a_sample_and_beside_other_ranges(server):
    record("a.mp4", 12)
    for rows, options in [
        ("a.mp4,,", []),
        ("a.mp4,,", ["--sample=1"]),
        ("a.mp4,1,4", []),
    ]:
        Path("m.csv").write_text(f"path,start,end\n{rows}")
        assert caption("m.csv", server, "--window=3", *options) == 0
        as_stored_without_versions()
    assert pieces() == [(0, 3), (1, 4), (3, 6), (6, 9), (9, 12)]


@pytest.mark.parametrize("is_noted_without_version", [False, True])
def test_a_dry_runs_length_does_not_outlive_its_file(
    server, site, is_noted_without_version
):
    run = (f"{site.url}/{record('a.mp4', 3)}", server, "--window=3")
    assert caption(*run, "--dry-run") == 0
    if is_noted_without_version:
        Path(f"{OUT}.pieces").write_text(
            json.dumps([f"video duration {run[0]} ", 3, []])
        )
    record("a.mp4", 9)
    assert caption(*run) == 0
    assert pieces() == [(0, 3), (3, 6), (6, 9)]
    Path("a.mp4").unlink()
    assert caption(*run) == 0


@pytest.mark.parametrize("is_remote", [False, True])
def test_cuts_that_an_earlier_release_noted_are_used(
    server, site, monkeypatch, is_remote
):
    monkeypatch.setattr(shot_finder, "_START", "raise SystemExit")
    status = os.stat(path := os.path.abspath(record("a.mp4", 6)))
    path = f"{site.url}/a.mp4" if is_remote else path
    version = "" if is_remote else f"{status.st_size} {status.st_mtime_ns}"
    Path(f"{OUT}.pieces").write_text(
        json.dumps([f"video cuts {path} {version}", 6, [2]])
    )
    assert caption(path, server, "--split=shots") == 0
    assert pieces() == [(0, 2), (2, 6)]


@pytest.mark.parametrize("comes_back", [False, True])
def test_splitting_waits_for_a_host_but_not_for_ever(
    server, site, monkeypatch, comes_back
):
    monkeypatch.setattr(splitter, "_PAUSE_SECONDS", 0.01)
    monkeypatch.setattr(splitter, "_PATIENCE_SECONDS", 60 if comes_back else 0.1)
    site.failures = 3 if comes_back else 1000
    run = (f"{site.url}/a.mp4", record("a.mp4", 3), server, "--window=3")
    assert caption(*run) == (not comes_back)
    errors = {line.get("error") for line in read_lines()} - {None}
    assert (len(read_lines()), errors) == (
        2,
        set() if comes_back else {"Cannot split it: HTTP 503"},
    )


def test_a_member_named_by_its_bytes_is_measured_alone(server, site):
    files = {
        name: Path(record(name, n)).read_bytes()
        for name, n in [("a.mp4", 4), ("b.mp4", 30)]
    }
    write_shard("s.tar", files)
    member = f"{site.url}/s.tar?v=1#bytes=512-{511 + len(files['a.mp4'])}"
    assert caption(member, server, "--window=3") == 0
    assert caption(f"{member}&t=1,2", server, "--window=3") == 0
    assert pieces() == [(0, 3), (1, 2), (3, 4)]


def test_a_line_with_both_ranges_in_its_path_still_counts(server, site):
    url = f"{site.url}/{write_shard('s.tar', {'a.mp4': 'one'})}#bytes=512-514&t=1,2"
    line = {
        "format_version": 1,
        "id": url,
        "path": url,
        "caption": "A",
        "model": "fake/model",
    }
    OUT.write_text(json.dumps(line | {"prompt": "Why?", "prompt_source": "command"}))
    assert caption(url, server, "--prompt=Why?") == 0
    assert events("clip") == []


@pytest.mark.parametrize("is_old", [False, True])
@pytest.mark.parametrize("where", ["disk", "web", "bucket", "shard", "web shard"])
def test_a_file_under_an_id_may_move_but_not_be_another(
    s3, server, site, capsys, where, is_old
):
    """All have one name, one size and one time."""

    def run(folder, text):
        os.utime(f"{make_clips(text, folder=folder)}/000.mp4", (1, 1))
        os.utime(write_shard(f"{folder}.tar", {"000.mp4": text}), (1, 1))
        s3.objects[f"{folder}/000.mp4"] = text.encode()
        root = {"disk": "", "shard": "", "bucket": "s3://b/"}.get(where, f"{site.url}/")
        if "shard" in where:
            return caption(f"{root}{folder}.tar", server, "--id-column=__key__")
        return caption(listing(f"{root}{folder}/000.mp4"), server)

    assert run("train", "one") == 0
    if is_old:
        as_stored_without_versions()
    assert run("val", "two") == 2
    assert "under the id" in capsys.readouterr().err
    assert run("copy", "one") == 0
    shutil.rmtree("train")
    del s3.objects["train/000.mp4"]
    Path("train.tar").unlink()
    assert run("moved", "one") == 0
    assert (captioned(), len(events("clip"))) == (["one"], 1)
    if not is_old and where != "bucket":
        assert run("val", "longer") == 2


@pytest.mark.parametrize("options", [[], ["--window=3"]])
def test_a_token_that_names_another_clip_gets_its_own_line(server, site, options):
    Path(record("a.mp4", 2)).rename("A")
    Path(record("b.mp4", 2, rate=3)).rename("B")
    for token, lines in [("A-1", 1), ("A-2", 1), ("B-1", 2), ("B-1", 2), ("A-3", 2)]:
        assert caption(f"{site.url}/video.mp4?token={token}", server, *options) == 0
        assert len(read_lines()) == len(events("clip")) == lines
    assert len({line["id"] for line in read_lines()}) == 2
    assert "A-" not in OUT.read_text()


def test_a_token_cannot_bring_another_clip_under_an_id(server, site, capsys):
    for token, status in [("A", 0), ("B", 2)]:
        Path(token).write_text(token)
        assert caption(listing(f"{site.url}/video.mp4?token={token}"), server) == status
    assert "not what its URL gives now" in capsys.readouterr().err


def test_resuming_asks_no_host_without_a_reason(server, site):
    make_clips("a", "b", "c")
    for signature in "12":
        names = ["000.mp4", f"001.mp4?X-Amz-Signature={signature}", "002.mp4?sig=same"]
        site.asked.clear()
        assert caption(*(f"{site.url}/clips/{name}" for name in names), server) == 0
    assert site.asked == []
