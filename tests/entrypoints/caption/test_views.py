# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A row that has several cameras."""

import io
import tarfile
from pathlib import Path

import av
import numpy as np
import pyarrow
import pyarrow.parquet
import pytest

from vllm.entrypoints.caption.inputs.finder import ClipFinder
from vllm.entrypoints.caption.job import CaptionError
from vllm.entrypoints.caption.job.views import views_of

from .test_columns import read
from .test_ranges import SUFFIXES, saved


def cameras(clip):
    assert clip.fault is None
    return {name: view.path for name, view in views_of(clip).items()}


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize(
    ("cells", "choices"),
    [
        ({"Rear": "rear.mp4", "front": "front.mp4"}, {"path": "front, rear"}),
        ({"path": ["front.mp4", "rear.mp4"]}, {}),
        ({"videos": [{"path": "front.mp4"}, {"path": "rear.mp4"}]}, {}),
        ({"rig": {"front": "front.mp4", "rear": "rear.mp4"}}, {"path": "rig"}),
    ],
)
def test_ways_to_name_them(suffix, cells, choices, tmp_path):
    (clip,) = read(saved([cells | {"start": 1, "end": 2}], suffix), **choices)
    paths = [(name, f"{tmp_path}/{name}.mp4") for name in ("front", "rear")]
    assert list(cameras(clip).items()) == paths
    assert {(view.start, view.end) for view in views_of(clip).values()} == {(1, 2)}


def test_a_map_in_parquet():
    kind = pyarrow.map_(pyarrow.string(), pyarrow.string())
    column = pyarrow.array([[("l", "/a"), ("r", "/b")]], kind)
    pyarrow.parquet.write_table(pyarrow.table({"cameras": column}), "m.parquet")
    assert cameras(*read("m.parquet")) == {"l": "/a", "r": "/b"}


@pytest.mark.parametrize(
    ("paths", "names"),
    [
        (["/d/left/1/a.mp4", "/d/right/1/a.mp4"], ["left", "right"]),
        (["s3://b/a.mp4#track=0", "s3://b/a.mp4#track=in%20car"], ["0", "in car"]),
        (["/d/a.mp4#track=front", "/d/a.mp4#track=rear"], ["front", "rear"]),
        (["http://u:one@h/a?token=1/x", "http://u:two@h/a?token=2/y"], ["1", "2"]),
        (["/a.mp4"], [""]),
    ],
)
def test_a_list_is_named_by_what_tells_its_paths_apart(paths, names):
    assert list(cameras(*read(saved([{"path": paths}])))) == names


def test_what_only_looks_like_several_cameras(tmp_path):
    for name in ("[a, b]", "c#track=1"):
        Path(name).touch()
    clips = read("m.txt", "[a, b]\nc#track=1\nd#track=1")
    assert [clip.path for clip in clips] == [
        f"{tmp_path}/[a, b]",
        f"{tmp_path}/c#track=1",
        f"file://{tmp_path}/d#track=1",
    ]
    assert cameras(*read(saved([{"a,b": "/x"}], "csv"), path="a,b")) == {"": "/x"}
    assert cameras(*read(saved([{"path": "/x", "views": ["/a", "/b"]}]))) == {"": "/x"}


def test_urls_may_begin_the_stretch_at_their_own_times():
    (clip,) = read(saved([{"path": ["s3://b/a#t=10,12", "s3://b/c#t=0.5,2.5"]}]))
    found = [(view.path, view.start, view.end) for view in views_of(clip).values()]
    assert found == [("s3://b/a", 10, 12), ("s3://b/c", 0.5, 2.5)]


@pytest.mark.parametrize(
    ("cells", "fault"),
    [
        ({"path": []}, "its list of paths is empty"),
        ({"path": ["/a", " "]}, "its camera 2 has no path"),
        ({"path": ["/a", 5]}, "the path of its camera 2 is not text"),
        ({"path": ["/a", "b\0"]}, "its path has a NUL character"),
        ({"path": "['/a', '/b]"}, "its path cannot be read as a list"),
        ({"path": ["s3://b/a#t=1,2", "s3://b/c#t=1,3"]}, "are not of one length"),
        ({"path": ["s3://b/a#t=1", "s3://b/c"]}, "are not of one length"),
        ({"path": ["/a", "/b"], "view_offsets": {"b": -1}}, "before its camera b does"),
        ({"path": ["/a", "/b"], "view_offsets": 3}, "to the names of its cameras"),
    ],
)
def test_a_bad_row_fails_alone(cells, fault):
    bad, good = read(saved([cells, {"path": ["/c", "/d"]}]))
    assert bad.fault.endswith(fault) and "line 1: " in bad.fault
    assert cameras(good) == {"c": "/c", "d": "/d"}


def test_a_camera_without_a_cell_or_a_column():
    (clip,) = read("m.csv", "front,rear\n/a,", path="front,rear")
    assert clip.fault.endswith("line 2: its camera rear has no path")
    with pytest.raises(CaptionError, match="a column 'side'"):
        read("m.csv", path="front,side")


def test_cameras_in_a_shard():
    with tarfile.open("s.tar", "w") as tar:
        for name in ("a", "bb"):
            (member := tarfile.TarInfo(name)).size = len(name)
            tar.addfile(member, io.BytesIO(name.encode()))
    (clip,) = read(saved([{"path": ["s.tar/a", "s.tar/bb"]}]))
    places = [view.stored_in[1:] for view in views_of(clip).values()]
    assert [Path("s.tar").read_bytes()[a : a + n] for a, n in places] == [b"a", b"bb"]


def test_one_url_with_the_tracks_of_several_cameras(tmp_path):
    with av.open("a.mkv", "w") as file:
        videos = [file.add_stream("ffv1", 5, width=16, height=16) for _ in range(2)]
        videos[1].metadata["title"] = "rear"
        file.add_stream("flac", 8000)
        for video in videos:
            frame = av.VideoFrame.from_ndarray(np.zeros((16, 16, 3), np.uint8))
            file.mux([*video.encode(frame), *video.encode()])
    url = f"file://{tmp_path}/a.mkv"
    given = f"{url}#track=0&track=2&track=rear&t=1,2"
    for (clip,) in (read("m.txt", given), ClipFinder(Path("out")).find(given)):
        assert cameras(clip) == {n: f"{url}#track={n}&track=2" for n in ("0", "rear")}
        assert (clip.start, clip.end) == (1, 2)
    assert read("m.txt", f"{url}#track=0&track=2")[0].views is None


@pytest.mark.parametrize(
    "url",
    [
        "rtsp://admin:p%40ss@10.0.0.1:554/cam/../a.list?channel=1",
        "rtsps://h/a//b",
        "rtmp://h/live/key",
        "https://h/live/index.m3u8?token=1",
    ],
)
def test_a_streams_url_stays_as_it_is(url):
    clips = [*read("m.txt", url), *read("m.csv", f"path\n{url}\na.mp4")[:1]]
    clips += ClipFinder(Path("out")).find(url)
    assert [clip.path for clip in clips] == [url] * 3
