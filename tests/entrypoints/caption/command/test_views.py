# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Several cameras, LeRobot's episodes and lists of ranges, from input to output."""

import json
import os
import random
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.entrypoints.launchers.harness import events, make_clips, read_lines
from vllm.entrypoints.caption import api
from vllm.entrypoints.caption.inputs.finder import ClipFinder
from vllm.entrypoints.caption.job.time_ranges import fragment
from vllm.entrypoints.caption.job.views import views_of
from vllm.multimodal.video_decoders.planning.timeline import Timeline
from vllm.utils.media_fragments import time_range_of

from ..fake_s3 import s3  # noqa: F401
from ..lerobot_sets import TOP, WRIST, make_set
from ..samples import BIKES
from ..test_ranges import saved
from .harness import OUT, caption, captioned

PAIRS = "front,rear\nclips/000.mp4,clips/001.mp4\nclips/002.mp4,clips/003.mp4"
BOTH = ("m.csv", "--path-column=front,rear")


@pytest.fixture
def pairs():
    make_clips("a", "b", "c", "d")
    Path("m.csv").write_text(PAIRS)


@pytest.mark.parametrize("flags", [[], ["--send-paths"]])
def test_a_change_to_any_camera_has_its_row_redone(server, pairs, flags, tmp_path):
    assert caption(*BOTH, server, *flags) == 0
    second = "Video 1 (front): c Video 2 (rear): d"
    assert captioned() == ["Video 1 (front): a Video 2 (rear): b", second]
    line = min(read_lines(), key=lambda line: line["id"])
    front, rear = (f"{tmp_path}/clips/00{n}.mp4" for n in (0, 1))
    assert (line["path"], line["views"]) == (front, {"front": front, "rear": rear})
    os.utime("clips/003.mp4", (1, 1))
    assert caption(*BOTH, server, *flags) == 0
    assert len(events("cameras")) == 2
    Path(rear).write_text("B")
    assert caption(*BOTH, server, *flags) == 0
    assert captioned() == ["Video 1 (front): a Video 2 (rear): B", second]
    assert len(events("cameras")) == 3


def test_other_cameras_are_another_job(server, pairs, capsys):
    assert caption("m.csv", "--path-column=front", server) == 0
    assert caption(*BOTH, server) == 2
    assert "holds results of one camera under the id" in capsys.readouterr().err
    OUT.unlink()
    assert caption(*BOTH, server) == 0
    assert caption("m.csv", "--path-column=front", server) == 2
    shutil.copytree("clips", "other")
    Path("m.csv").write_text(PAIRS.replace("clips/001", "other/001"))
    assert caption(*BOTH, server) == 0
    Path("other/001.mp4").write_text("B")
    assert caption(*BOTH, server) == 2
    assert "other files for the cameras of" in capsys.readouterr().err
    Path("m.csv").write_text(f"{PAIRS}\nclips/000.mp4,clips/003.mp4")
    assert caption(*BOTH, server) == 2
    assert "listed with two sets of cameras" in capsys.readouterr().err


def test_a_missing_camera_is_named(server, pairs):
    os.unlink("clips/001.mp4")
    assert caption(*BOTH, server) == 1
    errors = [line["error"] for line in read_lines() if "error" in line]
    assert errors == [
        "The camera rear: Cannot read the file: No such file or directory"
    ]


def test_no_cameras_credentials_are_written(server, s3, capsys):  # noqa: F811
    s3.objects["rear.mp4"] = b"b"
    for key in ("hush1", "hush2"):
        url = s3.url.replace("//", f"//me:{key}@") + f"/b/rear.mp4?token={key}"
        name = saved([{"path": [str(BIKES), url]}], "csv")
        assert caption(name, server, "--keep-columns=*", "--export=out.csv") == 0
        assert caption(name, "--dry-run") == 0
    assert captioned() == ["Video 1 (bikes): recording Video 2 (rear): b"]
    assert len(events("cameras")) == 1
    texts = [OUT.read_text(), Path("out.csv").read_text(), *capsys.readouterr()]
    assert "hush" not in "".join(texts)


def test_windows_and_questions_keep_the_cameras_in_step(server, s3):  # noqa: F811
    s3.objects["rear.mp4"] = b"b"
    Path("q.yaml").write_text("x: X?\ny: Y?")
    cameras = [f"{BIKES.as_uri()}#t=2,8", f"{s3.url}/b/rear.mp4#t=0.5,6.5"]
    arguments = saved([{"path": cameras}]), server, "--window=3", "--questions=q.yaml"
    for text, requests in [("b", 4), ("b", 4), ("B", 8)]:
        s3.objects["rear.mp4"] = text.encode()
        assert caption(*arguments) == 0
        assert captioned() == [
            f"{asked} Video 1 (bikes): recording {own} Video 2 (rear): {text} {other}"
            for asked in ("X?", "Y?")
            for own, other in [("2,5", "0.5,3.5"), ("5,8", "3.5,6.5")]
        ]
        assert len(events("cameras")) == requests


def test_tracks_are_uploaded_and_their_warnings_kept(server):
    url = Path(make_clips("a"), "000.mp4").absolute().as_uri()
    assert (
        caption(saved([{"path": [f"{url}#track=in", f"{url}#track=out"]}]), server) == 0
    )
    assert captioned() == ["Video 1 (in): a in Video 2 (out): a out"]
    assert [warning["view"] for warning in read_lines()[0]["warnings"]] == ["in", "out"]


def test_the_dry_run_counts_and_shows_every_camera(pairs, capsys):
    for file in Path("clips").iterdir():
        shutil.copy(BIKES, file)
    assert caption(*BOTH, "--dry-run") == 0
    figures, _, request = capsys.readouterr().out.partition("First request:")
    assert "Requests: 2" in figures
    assert f"Bytes: {4 * BIKES.stat().st_size / 1e6:.2f}MB" in figures
    parts = json.loads(request)["messages"][0]["content"]
    assert [part["type"] for part in parts] == ["text", "video_url"] * 2 + ["text"]


def test_the_python_function(server, pairs):
    front, rear = map(Path, ("clips/000.mp4", "clips/001.mp4"))
    rows = [
        [front, rear],
        {"views": {"x": front, "y": rear}, "ranges": np.array([(1, 2), (3, 4)])},
    ]
    records = api.caption(rows, prompt="Q", server=server.partition("=")[2])
    assert sorted(record.caption for record in records) == [
        "Q Video 1 (000): a Video 2 (001): b",
        "Q Video 1 (x): a 1,2 Video 2 (y): b 1,2",
        "Q Video 1 (x): a 3,4 Video 2 (y): b 3,4",
    ]


def test_each_range_is_asked_about_its_own_caption(server):
    row = {"url": f"{make_clips('a')}/000.mp4", "caption": ["One", "Two"]}
    name = saved(
        [row | {"timestamp": [["0:00:01", "0:00:02"], ["0:01", "0:04"]]}], "csv"
    )
    for _ in range(2):
        assert caption(name, server, "--prompt-template={caption} to {end}?") == 0
    assert captioned() == ["One to 2? a", "Two to 4? a"]
    assert len(events("clip")) == 2


EPISODES = [
    f"Task {n}? Video 1 ({TOP}): top-file-000 {top} "
    f"Video 2 ({WRIST}): wrist-file-{wrist}"
    for n, top, wrist in [
        (0, "0,0.333", "000 0,0.333"),
        (1, "0.333,1", "001 0,0.667"),
        (2, "1,2.033", "001 0.667,1.7"),
    ]
]
TASK = "--prompt-template={task}?"


@pytest.mark.parametrize("again", ["first.jsonl", "out.csv", "out.parquet"])
def test_a_lerobot_data_set_and_its_output_as_a_manifest(server, again):
    make_set("set")
    assert caption("set", server, TASK, "--export=out.csv", "--export=out.parquet") == 0
    assert captioned() == EPISODES
    tasks = sorted((line["episode"], line["task"]) for line in read_lines())
    assert tasks == [(n, f"Task {n}") for n in range(3)]
    OUT.rename("first.jsonl")
    assert caption(again, server, TASK) == 0
    assert captioned() == EPISODES


@pytest.mark.parametrize("fps", [1, 15, 29.97, 30, 60, 240])
def test_a_server_takes_exactly_an_episodes_frames(fps):
    lengths = random.Random(0).choices(range(1, 2000), k=40)
    make_set("set", lengths=lengths, fps=fps)
    timeline = Timeline(np.arange(sum(lengths)) / fps, fps, 0)
    for index, clip in zip(range(40), ClipFinder(OUT).find("set"), strict=True):
        for view, in_other_file in zip(views_of(clip).values(), (0, min(index, 1))):
            first, _, frames = timeline.within(time_range_of(fragment(view)))
            assert first == sum(lengths[in_other_file:index])
            assert len(frames.times) == lengths[index]


def test_a_bad_data_set_among_others_fails_alone(server, capsys):
    make_set("all/good")
    make_set("all/bad", features={})
    assert caption("all", server, TASK) == 1
    assert captioned() == EPISODES
    assert caption("all/bad", server, TASK) == 2
    assert "all/bad: it has no videos" in capsys.readouterr().err


@pytest.mark.parametrize("given", ["s3://b/all", "s3://b/all/set/"])
def test_a_lerobot_data_set_in_a_bucket(s3, server, given):  # noqa: F811
    files = filter(Path.is_file, make_set("all/set").rglob("*"))
    s3.objects |= {str(file): file.read_bytes() for file in files}
    for _ in range(2):
        assert caption(given, server, TASK) == 0
    assert (captioned(), len(events("cameras"))) == (EPISODES, 3)
    s3.objects[f"all/set/videos/{WRIST}/chunk-000/file-000.mp4"] = b"new"
    assert caption(given, server, TASK) == 0
    assert "new" in captioned()[0] and len(events("cameras")) == 4
