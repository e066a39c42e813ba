# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A row that lists several time ranges."""

import csv
import json
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest

from .test_columns import read

SUFFIXES = ["csv", "jsonl", "parquet"]


def saved(rows, suffix="jsonl"):
    name = f"m.{suffix}"
    if suffix == "parquet":
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), name)
    elif suffix == "csv":
        with open(name, "w", newline="") as file:
            csv.writer(file).writerows([rows[0], *map(dict.values, rows)])
    else:
        Path(name).write_text("\n".join(map(json.dumps, rows)))
    return name


def times(clips):
    return [(clip.start, clip.end) for clip in clips]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_panda_70m(suffix):
    def row(name, ranges, captions):
        return {
            "videoID": name,
            "url": f"https://h/{name}.mp4",
            "timestamp": ranges,
            "caption": captions,
            "matching_score": [0.5 + n for n in range(len(ranges))],
            "shot_boundary_detection": [[["0:00:00.000", "0:00:01.000"]]] * len(ranges),
            "size": [640, 360],
        }

    two = [["0:00:16.300", "0:00:32.566"], ["1:00:00.000", "1:00:02.000"]]
    rows = [row("a", two, ['It\'s "A", or so.', "B"]), row("b", two[:1], ["C"])]
    rows.append(row("c", two[1:], ["D" * 200_000]))
    keep = ("caption", "matching_score", "size")
    clips = read(saved(rows, suffix), id="videoID", keep=keep)
    size = "[640, 360]" if suffix == "csv" else [640, 360]
    assert [(c.id, c.source_id, *c.columns.values()) for c in clips] == [
        ("a#t=16.3,32.566", "a", 'It\'s "A", or so.', 0.5, size),
        ("a#t=3600,3602", "a", "B", 1.5, size),
        ("b#t=16.3,32.566", "b", "C", 0.5, size),
        ("c#t=3600,3602", "c", "D" * 200_000, 0.5, size),
    ]
    assert times(clips[:2]) == [(16.3, 32.566), (3600, 3602)]
    assert read(f"m.{suffix}")[0].id == "https://h/a.mp4#t=16.3,32.566"


WHOLE, BOTH = [(None, None)], [(1, 2), (3, 4)]


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize(
    ("cells", "choices", "expected"),
    [
        ({"timestamps": [[1, 2], [3, 4]]}, {}, BOTH),
        ({"segments": [{"start": 1, "end": 2}, {"start": 3, "end": 4}]}, {}, BOTH),
        ({"start": [1, 3], "end": [2, 4]}, {}, BOTH),
        ({"start": [1, 3], "duration": 1}, {}, BOTH),
        ({"cuts": [[1, 2], [3, 4]], "start": 9}, {"ranges": "cuts"}, BOTH),
        ({"timestamp": ["0:01", "0:02"]}, {}, BOTH[:1]),
        ({"timestamp": [[1, 2]], "start": 7}, {}, [(7, None)]),
        ({"timestamp": [[1, 2]]}, {"ignore": ("timestamp",)}, WHOLE),
        ({"timestamp": "2024-01-02"}, {}, WHOLE),
        ({"timestamp": 1700000000}, {}, WHOLE),
        ({"timestamps": [1, 2]}, {}, WHOLE),
        ({"clips": ["a.mp4", "b.mp4"]}, {}, WHOLE),
    ],
)
def test_which_cells_are_ranges(suffix, cells, choices, expected):
    clips = read(saved([{"path": "/a"} | cells], suffix), **choices)
    assert (times(clips), clips[0].fault) == (expected, None)


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_a_bad_range_fails_alone(suffix):
    cells = [
        ([[1, 2], [5, 4], [1], ["x", 2]], list("abcd")),
        ([], []),
        ([[1, 2], [3, 4]], ["a"]),
        ("[['0:01', '0:02]]", None),
        (None, None),
    ]
    rows = [{"path": "/a", "timestamp": t, "caption": c} for t, c in cells]
    clips = read(saved(rows, suffix), keep=("caption",))
    pair = "its time range is not a start and an end, as in [0, 12.5]"
    assert [clip.fault and clip.fault.partition(": ")[2] for clip in clips] == [
        None,
        "it ends at 4 s, but starts at 5 s",
        pair,
        "'x' is not a time. Write seconds, M:SS or H:MM:SS",
        "its list of time ranges is empty",
        "it has 2 time ranges, but its caption lists 1",
        pair,
        None,
    ]
    assert times([clips[0], clips[-1]]) == [(1, 2), (None, None)]


def test_each_range_has_an_id_of_its_own():
    row = {"path": "/a", "ranges": [[1, 2]] * 3, "prompt": ["x", "x", "y"]}
    ids = [clip.id for clip in read(saved([row]))]
    assert ids == ["/a#t=1,2", "/a#t=1,2", "/a#t=1,2 (3)"]
    clips = read(saved([row | {"id": [7, 8, 9]}]))
    assert [(c.id, c.prompt) for c in clips] == [("7", "x"), ("8", "x"), ("9", "y")]


def test_two_cameras_are_not_shared_out_among_two_ranges():
    clips = read(saved([{"path": ["/a", "/b"], "ranges": [[1, 2], [3, 4]]}]))
    assert [[view.path for view in clip.views] for clip in clips] == [["/a", "/b"]] * 2
