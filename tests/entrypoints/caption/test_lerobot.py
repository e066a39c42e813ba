# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The episodes of a LeRobot data set."""

import json

import pytest

from vllm.entrypoints.caption.inputs.columns import ColumnChoices
from vllm.entrypoints.caption.inputs.lerobot import BadDataSet, DataSet
from vllm.entrypoints.caption.job import CaptionError
from vllm.entrypoints.caption.job.views import views_of

from .lerobot_sets import TOP, WRIST, make_set


def episodes(**choices):
    return list(DataSet("set", ColumnChoices(**choices)).episodes())


def seen(clip):
    views = views_of(clip).values()
    return [
        (view.path.partition("/videos/")[2], view.start, view.end) for view in views
    ]


@pytest.mark.parametrize("version", ["v2.0", "v2.1"])
def test_a_file_for_each_episode(version, tmp_path):
    make_set("set", version)
    *_, last = clips = episodes(quoted=("task",))
    assert [c.id for c in clips] == [f"{tmp_path}/set/episode_00000{n}" for n in "012"]
    assert seen(last) == [
        (f"chunk-001/{key}/episode_000002.mp4", 0, 1.033) for key in (TOP, WRIST)
    ]
    assert last.columns == {"task": "Task 2"}


def test_each_camera_has_its_own_file_and_offset():
    make_set("set")
    assert seen(episodes()[2]) == [
        (f"{TOP}/chunk-000/file-000.mp4", 1, 2.033),
        (f"{WRIST}/chunk-000/file-001.mp4", 0.667, 1.7),
    ]


def test_cameras_and_columns_are_chosen_by_name():
    make_set("set")
    assert list(views_of(episodes(path=f"wrist,{TOP}")[0])) == [WRIST, TOP]
    clip = episodes(path="wrist", id="episode_index", keep=("length", "robot_type"))[1]
    assert (clip.id, clip.columns) == ("1", {"length": 20, "robot_type": "so100"})
    assert seen(clip) == [(f"{WRIST}/chunk-000/file-001.mp4", 0, 0.667)]
    with pytest.raises(BadDataSet, match=f"side does not name .* {TOP}"):
        episodes(path="side")
    with pytest.raises(CaptionError, match="a column 'title'. Its columns are .*task"):
        episodes(quoted=("title",))


def test_a_bad_episode_fails_alone():
    rows = [{"episode_index": 0}, {"episode_index": 1, "length": 0}, {"length": 5}, []]
    rows.append({"episode_index": 2, "length": 3, "tasks": ["Lift", "Drop"]})
    text = "\n".join(map(json.dumps, rows)) + '\n\n{"episode_in'
    (make_set("set", "v2.1") / "meta/episodes.jsonl").write_text(text)
    clips = episodes()
    assert [clip.fault and clip.fault.partition("jsonl, ")[2] for clip in clips] == [
        "line 1: its length is missing",
        "line 2: it has no frames",
        "line 3: its episode_index is missing",
        "line 4: it is not an object",
        None,
        "line 7: it is not an object",
    ]
    assert clips[4].learnt == {"episode": 2, "task": "Lift; Drop"}


def test_a_table_that_was_cut_off_fails_alone():
    table = make_set("set") / "meta/episodes/chunk-000/file-001.parquet"
    table.write_bytes(table.read_bytes()[:-20])
    good, bad = episodes()
    assert good.fault is None
    assert "file-001.parquet: it cannot be read as Parquet" in bad.fault


@pytest.mark.parametrize(
    ("info", "message"),
    [
        ({"codebase_version": "v4.0"}, "its version is v4.0"),
        ({"features": {TOP: {"dtype": "image"}}}, "it has no videos"),
        ({"features": None}, "is not as LeRobot writes it"),
        ({"fps": -1}, "its fps is -1"),
        ({"video_path": "{camera}.mp4"}, "the video_path in its meta/info.json"),
        ({"codebase_version": "v2.1"}, "meta/episodes.jsonl: No such file"),
    ],
)
def test_a_data_set_that_cannot_be_listed_is_named(info, message):
    make_set("set", **info)
    with pytest.raises(BadDataSet, match=f"/set: .*{message}"):
        episodes()
