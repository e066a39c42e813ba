# SPDX-License-Identifier: Apache-2.0
import csv
from pathlib import Path

import av
import pyarrow.parquet

from vllm.entrypoints.caption.outputs.exports.files import export
from vllm.entrypoints.caption.outputs.jsonl import Output

from .samples import OUT, store, stored


def test_parquet_keeps_types_and_spreads_labels_while_a_run_has_the_output():
    store(
        {"caption": "=1", "labels": {"n": 1, "tags": [], "x": 1, "o": [[1], [2.5]]}},
        {"caption": "b", "labels": {"n": 2.5, "tags": ["a"], "x": "a", "big": 1 << 70}},
        {"error": "Bad.", "columns": {"n": "007", "deep": {"a": [1]}}, "start": 3},
    )
    running = Output(OUT)
    export(Path("a/b.parquet"), stored)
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


def test_no_cell_of_a_csv_is_a_formula():
    formulas = ["=1+1", "+1", "- A list", "@SUM(A1)", " =1", "\t1", "-1+1"]
    plain = ['Café, "猫"\nnext', "-1.5", "a=1"]
    store(*({"caption": text, "labels": {"n": -2}} for text in formulas + plain))
    export(Path("out.csv"), stored)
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
    export(Path("subs.vtt"), stored)
    assert cues("subs.vtt") == [
        (0, 1250, "First"),
        (3_600_000, 123_500, "&lt;b&gt; &amp;\n1 --&gt; 2"),
    ]
    whole = {"caption": "All", "duration": 2}
    url = "https://videos.example/..%2Fclip.mp4?id=1"
    store(
        *pieces, whole | {"path": "/b/talk.mkv"}, whole | {"path": url, "question": "q"}
    )
    export(Path("subs.vtt"), stored)
    clip, *talks = sorted(map(str, Path("subs").iterdir()))
    assert (clip, cues(clip)) == ("subs/clip.q.vtt", [(0, 2000, "All")])
    assert sorted(len(cues(talk)) for talk in talks) == [1, 2]
