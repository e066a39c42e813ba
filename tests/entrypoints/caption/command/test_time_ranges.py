# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
import os
from pathlib import Path

import pytest

from tests.entrypoints.launchers.harness import events, make_clips, read_lines

from .harness import OUT, caption


@pytest.mark.parametrize("flags", [[], ["--send-paths"]])
def test_each_row_is_its_own_stretch_and_resumes(server, flags):
    path = os.path.abspath(f"{make_clips('a')}/000.mp4")
    rows = [",0,12.5", ",1:02:03,", "x,,4", "y,1,2", "y,2,3", "y,1,2", "z,5,5", ",,"]
    rows.append("w,5000,6000")
    text = "".join(f"{path},{row}\n" for row in rows)
    Path("m.csv").write_text(f"path,id,Start,End\n{text}")
    for _ in range(2):
        assert caption("m.csv", server, *flags) == 1
    lines = {line["id"]: line for line in read_lines()}
    assert lines.pop("z")["error"].endswith("line 8: it ends at 5 s, but starts at 5 s")
    keys = ("source_id", "start", "end")
    assert {id_: tuple(map(line.get, keys)) for id_, line in lines.items()} == {
        f"{path}#t=0,12.5": (path, 0, 12.5),
        f"{path}#t=3723": (path, 3723, 5400),
        "w": ("w", 5000, 5400),
        "x": ("x", 0, 4),
        "y#t=1,2": ("y", 1, 2),
        "y#t=2,3": ("y", 2, 3),
        path: (None, None, None),
    }
    asked = sorted(event["times"] for event in events("times"))
    assert asked == ["", "0,12.5", "0,4", "1,2", "2,3", "3723", "5000,6000"]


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
