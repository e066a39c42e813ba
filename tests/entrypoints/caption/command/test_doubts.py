# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""What is probably a mistake is said, and the job goes on."""

from pathlib import Path

import pytest

from tests.entrypoints.launchers.harness import make_clips, read_lines

from .harness import caption


@pytest.mark.parametrize(
    ("name", "doubt"),
    [
        ("a.Parquet", "is plain JSON Lines"),
        ("a.jsonl.gz", "is plain JSON Lines"),
        ("a.jsonl", None),
    ],
)
def test_an_output_whose_name_misleads(server, capsys, name, doubt):
    assert caption(make_clips("a"), server, "-o", name) == 0
    first = capsys.readouterr().err.splitlines()[0]
    assert (doubt or "Clips to caption") in first
    assert len(read_lines(name)) == 1


@pytest.mark.parametrize(
    ("option", "field"),
    [
        ("--prompt=Is it {title}?", "{title}"),
        ("--prompt-template=Is it { Title }?", "{ Title }"),
        ("--prompt-template={title}, in {year:04d}?", "{year:04d}"),
        ("--prompt-template=Is it {title} or {{year}}?", None),
        ('--prompt=Answer {"title": 1} or {other}.', None),
    ],
)
def test_a_column_that_nothing_fills_in(server, capsys, option, field):
    Path("m.csv").write_text(f"path,Title,year\n{make_clips('a')}/000.mp4,Up,2009")
    assert caption("m.csv", server, option) == 0
    lines = capsys.readouterr().err.splitlines()
    said = [x.partition(" is sent as")[0] for x in lines if "is sent as it is" in x]
    assert said == ([field] if field else [])
