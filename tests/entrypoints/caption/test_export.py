# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
import csv
import json
from pathlib import Path

import av
import pyarrow.parquet
import pytest

from vllm.entrypoints.caption.job import CaptionError
from vllm.entrypoints.caption.outputs.exports.files import export
from vllm.entrypoints.caption.outputs.exports.unlisted import adopt
from vllm.entrypoints.caption.outputs.exports.written import WrittenFiles
from vllm.entrypoints.caption.outputs.jsonl import Output
from vllm.entrypoints.caption.storage.bucket_paths import BucketPath, in_bucket

from .fake_s3 import s3  # noqa: F401
from .samples import OUT, store, stored

# ruff: noqa: F811


def exported(name, notes="notes"):
    target = BucketPath(name) if in_bucket(name) else Path(name)
    adopt(target, stored, written := WrittenFiles(Path(notes)))
    export(target, stored, written)


def test_parquet_keeps_types_and_spreads_labels_while_a_run_has_the_output():
    store(
        {"caption": "=1", "labels": {"n": 1, "tags": [], "x": 1, "o": [[1], [2.5]]}},
        {"caption": "b", "labels": {"n": 2.5, "tags": ["a"], "x": "a", "big": 1 << 70}},
        {"error": "Bad.", "columns": {"n": "007", "deep": {"a": [1]}}, "start": 3},
    )
    running = Output(OUT)
    exported("a/b.parquet")
    running.close()
    table = pyarrow.parquet.read_table("a/b.parquet").to_pydict()
    assert (
        table.items()
        >= {
            "id": ["0", "1", "2"],
            "caption": ["=1", "b", None],
            "error": [None, None, "Bad."],
            "start": [None, None, 3.0],
            "labels.n": [1.0, 2.5, None],
            "labels.tags": [[], ["a"], None],
            "labels.x": ["1", "a", None],
            "labels.o": [[[1.0], [2.5]], None, None],
            "labels.big": [None, str(1 << 70), None],
            "columns.n": [None, None, "007"],
            "columns.deep": [None, None, '{"a": [1]}'],
        }.items()
    )


def test_facts_cameras_and_speech_have_columns_of_their_own():
    said = [{"start": 0, "end": 1, "text": text} for text in (" Good", "day.")]
    facts = {"width": 64, "has_audio": True, "brightness": 0.5, "phash": "00ff"}
    store(
        {"caption": "a", "facts": facts, "transcript": said, "views": {"rear": "/r"}},
        {"error": "Black.", "skipped": "black", "facts": {"brightness": 0}},
    )
    exported("a.parquet")
    table = pyarrow.parquet.read_table("a.parquet").to_pydict()
    assert {name: table[f"facts.{name}"][0] for name in facts} == facts
    assert (table["facts.brightness"], table["skipped"]) == ([0.5, 0], [None, "black"])
    assert json.loads(table["views"][0])["rear"] == "/r"
    assert table["transcript_text"][0] == "Good day."
    assert json.loads(table["transcript"][0]) == said


def test_no_cell_of_a_csv_is_a_formula():
    formulas = ["=1+1", "+1", "- A list", "@SUM(A1)", " =1", "\t1", "-1+1"]
    plain = ['Café, "猫"\nnext', "-1.5", "a=1"]
    store(*({"caption": text, "labels": {"n": -2}} for text in formulas + plain))
    exported("out.csv")
    assert Path("out.csv").read_bytes().startswith(b"\xef\xbb\xbfid,path,caption,")
    with open("out.csv", encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["caption"] for row in rows] == [f"'{f}" for f in formulas] + plain
    assert {row["labels.n"] for row in rows} == {"-2"}


def cues(name):
    """As FFmpeg reads them."""
    with av.open(name) as file:
        return [(p.pts, p.duration, bytes(p).decode()) for p in file.demux() if p.size]


def test_webvtt_has_a_track_for_each_recording():
    pieces = [
        {"caption": "<b> &\n\n1 --> 2", "start": 3599.9996, "end": 3723.5},
        {"caption": "First", "start": 0.0, "end": 1.25},
        {"error": "Bad.", "start": 2.0, "end": 3.0},
    ]
    store(*pieces)
    exported("subs.vtt")
    assert cues("subs.vtt") == [
        (0, 1250, "First"),
        (3_600_000, 123_500, "&lt;b&gt; &amp;\n1 --&gt; 2"),
    ]
    whole = {"caption": "All", "duration": 2}
    url = "https://videos.example/..%2Fclip.mp4?id=1"
    store(
        *pieces, whole | {"path": "/b/talk.mkv"}, whole | {"path": url, "question": "q"}
    )
    exported("subs.vtt")
    clip, *talks = sorted(map(str, Path("subs").iterdir()))
    assert (clip, cues(clip)) == ("subs/clip.q.vtt", [(0, 2000, "All")])
    assert sorted(len(cues(talk)) for talk in talks) == [1, 2]


def test_a_long_integer_beside_a_fraction_keeps_its_digits():
    long = 1234567890123456789
    store(
        *(
            {"caption": "a", "columns": {"n": n, "m": long, "k": [n]}}
            for n in (long, 1.5)
        )
    )
    exported("a.parquet")
    table = pyarrow.parquet.read_table("a.parquet").to_pydict()
    assert (table["columns.n"], table["columns.m"]) == ([str(long), "1.5"], [long] * 2)
    assert table["columns.k"] == [f"[{long}]", "[1.5]"]


def test_labels_are_one_plain_line_of_a_cue():
    labels = {"place": "a\npark", "tags": ["dog", 2], "light": {"day": True}}
    store({"caption": json.dumps(labels, indent=2), "labels": labels, "duration": 1})
    exported("a.vtt")
    assert cues("a.vtt") == [
        (0, 1000, "place: a park; tags: dog, 2; light: (day: true)")
    ]


def test_clips_that_only_tokens_tell_apart_have_their_own_tracks():
    url, line = "https://h/a.mp4", {"caption": "a", "duration": 1}
    store(*(line | {"path": url, "id": f"{url}?token=sha256-{n * 16}"} for n in "01"))
    exported("a.vtt")
    assert [len(cues(str(track))) for track in Path("a").iterdir()] == [1, 1]


LINES = [
    {"path": "/talks/monday.mp4", "caption": "=Old", "duration": 1, "labels": {"n": 1}},
    {
        "path": "/talks/tuesday.mp4",
        "caption": "Two",
        "duration": 1,
        "labels": {"n": "x"},
    },
]


@pytest.mark.parametrize(
    ("name", "own"),
    [
        ("a.csv", "a.csv"),
        ("a.parquet", "a.parquet"),
        ("talks.vtt", "talks/tuesday.vtt"),
    ],
)
def test_a_users_own_file_is_not_replaced(name, own):
    store(*LINES)
    Path("talks").mkdir()
    Path(own).write_text(text := "WEBVTT\n\n00:00:00.000 --> 00:00:01.000\nMine\n")
    before = sorted(Path().rglob("*"))
    with pytest.raises(CaptionError, match=f"{own} was not written from this output"):
        exported(name)
    assert (Path(own).read_text(), sorted(Path().rglob("*"))) == (text, before)


@pytest.mark.parametrize(
    ("name", "file", "edit"),
    [
        ("a.csv", "a.csv", (b",x,", b",y,")),
        ("a.csv", "a.csv", (b"\r\n", b",checked\r\n")),
        ("a.vtt", "a/tuesday.vtt", (b"n: x", b"n: y")),
    ],
)
def test_an_export_is_replaced_until_it_is_edited(name, file, edit):
    store(*(line | {"labels": {"n": 0}} for line in LINES))
    exported(name)
    store(*LINES)
    exported(name)
    Path(file).write_bytes(Path(file).read_bytes().replace(*edit))
    with pytest.raises(CaptionError, match="or has been edited"):
        exported(name)


@pytest.mark.parametrize("name", ["a.csv", "a.parquet", "a.vtt", "s3://b/a.csv"])
def test_another_machines_export_is_known_by_what_it_holds(s3, name):
    store(*LINES, {"error": "Bad."})
    exported(name, notes="elsewhere")
    store(*LINES, {"caption": "Retried", "duration": 1})
    exported(name)
    store(*(line | {"labels": {"n": 0}} for line in LINES))
    with pytest.raises(CaptionError, match="was not written from this output"):
        exported(name, notes="a third")


def test_subtitles_with_labels_as_json_are_known_too():
    store({"caption": '{\n"n": 1}', "labels": {"n": 1}, "duration": 1})
    Path("a.vtt").write_text('WEBVTT\n\n00:00:00.000 --> 00:00:01.000\n{\n"n": 1}\n')
    exported("a.vtt")
    assert cues("a.vtt") == [(0, 1000, "n: 1")]
