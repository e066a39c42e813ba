# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Exports and reports, as the command writes them."""

from pathlib import Path

import pytest
import regex as re

from tests.entrypoints.launchers.harness import make_clips

from .harness import caption


def test_a_job_exports_at_its_end_and_the_table_is_a_manifest(server):
    assert caption(make_clips("a"), server, "--export=a.parquet") == 0
    again = ("a.parquet", server, "--prompt=New?", "-o", "b", "--export=b.csv")
    assert caption(*again) == 0
    assert ",New? a," in Path("b.csv").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--export=a.csv"], "out.jsonl: No such file"),
        (["m.csv", "--export=./m.csv"], "would overwrite an input"),
        (["-o", "m.csv", "--export=m.csv"], "would overwrite the output"),
        (["-o", "m.csv", "--export=a.csv"], "m.csv, line 1: it is not JSON"),
    ],
)
def test_a_bad_export_changes_nothing(capsys, arguments, message):
    Path("m.csv").write_text("a.mp4\n")
    assert caption(*arguments) == 2
    assert message in capsys.readouterr().err
    assert [(f.name, f.read_text()) for f in Path().iterdir()] == [("m.csv", "a.mp4\n")]


def test_a_finished_job_gives_a_sample(server):
    make_clips(*map(str, range(30)))
    assert caption("clips", server) == 0
    assert caption("clips", server, "--report=a/b.html", "--report-clips=5") == 0
    page = Path("a/b.html").read_text()
    assert len(set(re.findall(r"Describe this video\. (\d+)", page))) == 30
    sampled = list(map(int, re.findall(r'id="frames-(\d+)"', page)))
    assert "30 captioned" in page and len(sampled) == 5 and max(sampled) > 4


@pytest.mark.parametrize("option", ["--export=a.csv", "--report=a.html"])
def test_a_users_file_is_refused_before_any_work_and_ours_is_replaced(
    server, capsys, option
):
    (file := Path(option.partition("=")[2])).write_text("Mine")
    assert caption(make_clips("a"), server, option) == 2
    assert "so it is left as it is" in capsys.readouterr().err
    assert (file.read_text(), Path("out.jsonl").read_text()) == ("Mine", "")
    file.unlink()
    for text in ("first", "second", "and third"):
        assert caption(make_clips(text), server, option) == 0
        assert f"video. {text}" in file.read_text()
        # As after an earlier release, which kept no such list.
        if text == "second":
            Path("out.jsonl.exports").unlink()
