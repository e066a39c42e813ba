# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""What a manifest's columns mean."""

import datetime
import json
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest

from vllm.entrypoints.caption.inputs.columns import ColumnChoices
from vllm.entrypoints.caption.inputs.manifests import ManifestReader
from vllm.entrypoints.caption.job import CaptionError


def read(name, text=None, **choices):
    if text is not None:
        Path(name).write_text(text)
    return list(ManifestReader(ColumnChoices(**choices)).read(name))


@pytest.mark.parametrize(
    ("header", "choices", "times"),
    [
        ("start_time,end_time", {}, (2, 5)),
        ("Video Start,Video End", {}, (2, 5)),
        ("time_start,time_end", {}, (2, 5)),
        ("start_timestamp,stop_timestamp", {}, (2, 5)),
        ("startSec,endSec", {}, (2, 5)),
        ("start,duration", {}, (2, 7)),
        ("clip_start,clip_duration", {}, (2, 7)),
        ("start,video_duration", {}, (2, None)),
        ("start_time,start", {}, (5, None)),
        ("rating,duration", {}, (None, None)),
        ("at,span", {"start": "at", "duration": "span"}, (2, 7)),
        ("start_time,end_time", {"ignore": ("start_time", "end_time")}, (None, None)),
        ("start_time,end_time", {"media": ("image",)}, (None, None)),
    ],
)
def test_the_usual_names_of_times(header, choices, times):
    (clip,) = read("m.csv", f"path,{header}\n/a,2,5", **choices)
    assert (clip.start, clip.end) == times


def test_two_columns_for_one_time_are_refused():
    with pytest.raises(
        CaptionError, match="start_time and clip_start .* --start-column"
    ):
        read("m.csv", "path,start_time,clip_start\n/a,2,5")


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_rows_that_differ_are_not_merged_unasked(suffix):
    rows = [{"path": f"/{n % 300}", "frame": n % 300, "note": "x"} for n in range(302)]
    rows[301]["frame"] = 7
    if suffix == "parquet":
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), "m.parquet")
    elif suffix == "csv":
        lines = [",".join(map(str, row.values())) for row in rows]
        Path("m.csv").write_text("\n".join(["path,frame,note", *lines]))
    else:
        Path("m.jsonl").write_text("\n".join(map(json.dumps, rows)))

    def check(*pairs, **choices):
        reader = ManifestReader(ColumnChoices(**choices))
        clips = list(reader.read(f"m.{suffix}"))
        reader.check_repeats((clips[a].row, clips[b].row) for a, b in pairs)

    check((0, 300))
    check((0, 300), (1, 301), ignore=("frame",))
    message = (
        r"30[23] name the same clip, but differ in frame\. .*--ignore-columns frame$"
    )
    with pytest.raises(CaptionError, match=message):
        check((0, 300), (1, 301))


def test_parquet_times_in_nanoseconds():
    moment = pyarrow.array([1_700_000_000_123_456_789], pyarrow.timestamp("ns"))
    table = {
        "path": ["/a"],
        "start": pyarrow.array([1_033_366_667], pyarrow.duration("ns")),
        "end": pyarrow.array([2_000_000_001], pyarrow.time64("ns")),
        "seen": pyarrow.StructArray.from_arrays(
            [pyarrow.ListArray.from_arrays([0, 1], moment)], ["at"]
        ),
        "until": pyarrow.array([253_402_300_800_000], pyarrow.timestamp("ms")),
    }
    pyarrow.parquet.write_table(pyarrow.table(table), "m.parquet")
    (clip,) = read("m.parquet", keep=("seen", "until"))
    assert (clip.start, clip.end) == (1.033, 2)
    (seen,) = clip.columns["seen"]["at"]
    # With pandas installed, nanoseconds would give one of its own types.
    assert (type(seen), seen.isoformat()) == (
        datetime.datetime,
        "2023-11-14T22:13:20.123456",
    )
    assert clip.columns["until"].startswith("10000-01-01")


def test_a_name_with_dots_leads_into_a_cell():
    rows = [
        {"path": "/a", "labels": {"Setting": {"a.b": 1}}},
        {"path": "/b", "labels": None},
    ]
    clips = read(
        "m.jsonl", "\n".join(map(json.dumps, rows)), quoted=("labels.setting.a.b",)
    )
    assert [clip.columns["labels.setting.a.b"] for clip in clips] == [1, None]
    with pytest.raises(CaptionError, match="a column 'labels.place'"):
        read("m.jsonl", quoted=("labels.place",))
