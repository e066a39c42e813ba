# SPDX-License-Identifier: Apache-2.0
import datetime
import os
from pathlib import Path

import pytest

from vllm.entrypoints.caption.inputs import ClipFinder
from vllm.entrypoints.caption.time_ranges import seconds_in

from .harness import OUT, caption, events, make_clips, read_lines


@pytest.mark.parametrize(
    "cell",
    [
        *(
            3723.5,
            "3723.5",
            " 3723,5 ",
            "3723.5s",
            "62:03.5",
            "1:02:03.5",
            "01:02:03,500",
        ),
        *("0 days 01:02:03.500000", "3.7235e+03"),
        *(datetime.time(1, 2, 3, 500_000), datetime.timedelta(seconds=3723.5)),
    ],
)
def test_a_time_in_any_form(cell):
    assert seconds_in(cell) == 3723.5


def test_days_count_and_a_missing_value_is_an_empty_cell():
    assert seconds_in(str(datetime.timedelta(days=1, seconds=2))) == 86402
    assert {seconds_in(cell) for cell in ("NaN", "NA", " NaT")} == {None}


@pytest.mark.parametrize(
    "cell", ["-1", -1, "1,500", "1:75", "1:2:3:4", "inf", "2024-01-02", "2 days 5"]
)
def test_what_is_no_time(cell):
    with pytest.raises(ValueError, match="is not a time"):
        seconds_in(cell)


@pytest.mark.parametrize("flags", [[], ["--send-paths"]])
def test_each_row_is_its_own_stretch_and_resumes(server, flags):
    path = os.path.abspath(f"{make_clips('a')}/000.mp4")
    rows = [",0,12.5", ",1:02:03,", "x,,4", "y,1,2", "y,2,3", "y,1,2", "z,5,5", ",,"]
    text = "".join(f"{path},{row}\n" for row in rows)
    Path("m.csv").write_text(f"path,id,Start,End\n{text}")
    for _ in range(2):
        assert caption("m.csv", server, *flags) == 1
    lines = {line["id"]: line for line in read_lines()}
    assert lines.pop("z")["error"].endswith("line 8: it ends at 5 s, but starts at 5 s")
    keys = ("source_id", "start", "end")
    assert {id_: tuple(map(line.get, keys)) for id_, line in lines.items()} == {
        f"{path}#t=0,12.5": (path, 0, 12.5),
        f"{path}#t=3723": (path, 3723, None),
        "x": ("x", 0, 4),
        "y#t=1,2": ("y", 1, 2),
        "y#t=2,3": ("y", 2, 3),
        path: (None, None, None),
    }
    asked = sorted(event["times"] for event in events("times"))
    assert asked == ["", "0,12.5", "0,4", "1,2", "2,3", "3723"]


def test_a_caption_of_the_whole_file_does_not_pass_for_a_stretch(server, capsys):
    Path("m.csv").write_text(f"id,path,start,end\nx,{make_clips('a')}/000.mp4,7,9")
    assert caption("m.csv", server, "--ignore-columns=start,end") == 0
    assert caption("m.csv", server) == 2
    assert "the whole file under the id 'x', not #t=7,9" in capsys.readouterr().err
    OUT.unlink()
    Path("old").touch()
    assert caption("m.csv", server) == 2
    assert "ignored the time range #t=7,9" in capsys.readouterr().err
    assert read_lines() == []


def test_a_url_may_name_its_range():
    url = "https://videos.example/a.mp4"
    Path("m.txt").write_text(f"{url}#t=npt:1:00,70")
    for given in ("m.txt", f"{url}#t=60,70.0"):
        (clip,) = ClipFinder(OUT).find(given)
        assert (clip.id, clip.path, clip.start) == (f"{url}#t=60,70", url, 60)
