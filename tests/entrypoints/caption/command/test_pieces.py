# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
import gc
import os
import shutil
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from tests.entrypoints.launchers.harness import events, read_lines
from tests.multimodal.sources.recordings import combined, recording
from vllm import envs
from vllm.entrypoints.caption.pieces import shot_finder
from vllm.entrypoints.cli.caption import CaptionSubcommand
from vllm.multimodal.video_decoders.limits import check_packet_count

from ..samples import BIKES
from .harness import OUT, caption


def failures_first():
    return sorted(read_lines(), key=lambda line: "caption" in line)


def test_windows_resume_one_by_one_and_a_mended_file_loses_its_error(server, capsys):
    shutil.copy(BIKES, "a.mp4")
    Path("m.csv").write_text("id,path,start\na,a.mp4,\nb,b.mp4,7")
    run = ("m.csv", server, "--window=4", "--prompt-template={id} from {start}")
    assert caption(*run) == 1
    failed, *done = failures_first()
    assert failed["error"] == "Cannot split it: No such file or directory"
    assert sorted((x["id"], x["source_id"], x["start"], x["end"]) for x in done) == [
        ("a#t=0,4", "a", 0, 4),
        ("a#t=4,8", "a", 4, 8),
        ("a#t=8,10", "a", 8, 10),
    ]
    lines = OUT.read_text().splitlines(keepends=True)
    OUT.write_text("".join(line for line in lines if "a#t=4,8" not in line))
    shutil.copy(BIKES, "b.mp4")
    assert caption(*run) == 0
    prompts = sorted(line["prompt"] for line in read_lines())
    assert prompts == ["a from 0", "a from 4", "a from 8", "b from 7"]
    assert len(events("clip")) == 5
    assert caption(*run, "--stride=2") == 2
    assert "holds results of windows of 4 s every 4 s" in capsys.readouterr().err


@pytest.mark.parametrize("flags", [[], ["--send-paths"]])
def test_each_track_is_split_by_its_own_length(server, flags, capsys):
    cameras = recording("mp4", 0, 2, sound=0), recording("mp4", 0, 4, sound=0)
    Path("a.mp4").write_bytes(
        combined("mp4", *cameras, options="-metadata:s:1 title=rear")
    )
    rear = f"{Path('a.mp4').absolute().as_uri()}#track=rear"
    run = ("a.mp4", rear, server, "--window=2", "--report=r.html", *flags)
    for _ in range(2):
        assert caption(*run) == 0
    asked = sorted((event["track"], event["times"]) for event in events("track"))
    assert asked == [("", "0,2"), ("rear", "0,2"), ("rear", "2,4")]
    lines = {line["id"]: line for line in read_lines()}
    assert not lines[f"{os.path.abspath('a.mp4')}#t=0,2"].keys() & {
        "warnings",
        "other_tracks",
    }
    last = lines[f"{rear}#t=2,4"]
    assert (last["path"], last["other_tracks"]) == (rear, [{"number": 0}])
    assert last["warnings"] == [{"kind": "cut_short", "message": "It is cut short."}]
    page = Path("r.html").read_text()
    assert "It is cut short." in page and "No thumbnails" not in page

    OUT.unlink()
    Path("old").touch()
    assert caption(rear, server, *flags) == 2
    assert "ignored #track=" in capsys.readouterr().err


def test_recordings_at_urls_are_split_and_no_signature_is_kept(server, capsys):
    shutil.copy(BIKES, "a.mp4")

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as web:
        threading.Thread(target=web.serve_forever, daemon=True).start()
        site = f"http://me:secret@127.0.0.1:{web.server_port}"
        urls = [f"{site}/{name}.mp4?X-Amz-Signature=secret" for name in "ab"]
        assert caption(*urls, "--window=6", "--dry-run") == 0
        assert caption(*urls, server, "--window=6") == 1
        web.shutdown()
    failed, *done = failures_first()
    assert "404" in failed["error"]
    assert sorted(line["id"].partition("/a.mp4")[2] for line in done) == [
        "#t=0,6",
        "#t=6,10",
    ]
    kept = OUT.read_text() + Path(f"{OUT}.pieces").read_text()
    assert "secret" not in kept + "".join(capsys.readouterr())


def test_shots_are_found_once(server, monkeypatch):
    Path("bad.mp4").write_text("No video")
    assert caption("bad.mp4", BIKES, server, "--split=shots") == 1
    assert (
        "Cannot split it: Invalid or unsupported video" in failures_first()[0]["error"]
    )
    asked = sorted(event["times"] for event in events("times"))
    # The last shot, from 9.68 s, is too short to stand alone.
    assert asked == ["0,1.2", "1.2,3.04", "3.04,5.48", "5.48,7.48", "7.48,10"]
    OUT.unlink()
    monkeypatch.setattr(shot_finder, "_START", "raise SystemExit")
    assert caption(BIKES, "bad.mp4", server, "--split=shots", "--min-seconds=3") == 1
    failed, *done = failures_first()
    assert failed["error"].endswith("the process that decoded it stopped")
    assert sorted(line["start"] for line in done) == [0, 3.04]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--stride=1", "--stride needs --window"),
        ("--window=5 --max-seconds=9", "--max-seconds needs --split"),
        ("--split=shots --min-seconds=5 --max-seconds=9", "at least twice"),
        ("--split=shots --media=audio", "Audio has no shots"),
    ],
)
def test_options_that_do_not_go_together(capsys, options, message):
    assert caption("a.mp4", "--model=m", *options.split()) == 2
    assert message in capsys.readouterr().err


def test_splitting_has_the_engines_limits(monkeypatch):
    monkeypatch.setattr(os, "environ", dict(os.environ))
    with pytest.raises(SystemExit):
        CaptionSubcommand.cmd(CaptionSubcommand().parse(["-o", "out.jsonl"]))
    gc.unfreeze()
    check_packet_count(10 * 3600 * 60)
    assert envs.VLLM_MAX_VIDEO_FILESIZE_MB == 8192, "it bounds uploads to other servers"
