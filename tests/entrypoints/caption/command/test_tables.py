# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Other people's tables, with their own formats and columns."""

import bz2
import datetime
import gzip
import io
import lzma
import sys
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest

from tests.entrypoints.launchers.harness import make_clips, read_lines

from .harness import caption, captioned

CSV = b"Video ID,src,prompt,Score\n007,clips/000.mp4,Made from this,1.5\n"
COLUMNS = ("--path-column=src", "--id-column=video_id", "--ignore-columns=prompt")
COMPRESSORS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda data: pyarrow.compress(data, "zstd", asbytes=True),
}


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_a_compressed_table_with_its_own_columns(server, capsys, suffix):
    make_clips("a")
    (manifest := Path(f"m.csv.{suffix}")).write_bytes(COMPRESSORS[suffix](CSV)[:-9])
    assert caption(manifest, server, *COLUMNS) == 2
    assert "cannot be decompressed" in capsys.readouterr().err
    manifest.write_bytes(COMPRESSORS[suffix](CSV))
    assert caption(manifest, server, *COLUMNS, "--keep-columns=Score,prompt") == 0
    (line,) = read_lines()
    assert (line["id"], line["caption"]) == ("007", "Describe this video. a")
    assert line["columns"] == {"Score": "1.5", "prompt": "Made from this"}


def test_parquet_keeps_its_types_and_a_row_without_a_path_fails_alone(server, capsys):
    make_clips(*map(str, range(299)))
    table = {
        "id": range(300),
        "url": [*(f"clips/{n:03}.mp4" for n in range(299)), None],
        "day": [datetime.date(2024, 2, 1)] * 300,
        "meta": [{"tags": ["a"], "score": float("nan")}] * 300,
        "bytes": [b"\xff"] * 300,
    }
    pyarrow.parquet.write_table(pyarrow.table(table), "m.parquet")
    assert (
        caption("m.parquet", server, "--keep-columns=day", "--keep-columns=meta") == 1
    )
    assert "Columns ignored: bytes\n" in capsys.readouterr().err
    lines = {int(line["id"]): line for line in read_lines()}
    assert all(lines[n]["caption"].endswith(f". {n}") for n in range(299))
    assert lines[299]["error"].endswith("m.parquet, row 300: it has no path")
    meta = {"tags": ["a"], "score": None}
    assert lines[7]["columns"] == {"day": "2024-02-01", "meta": meta}


def parquet_of(**columns):
    pyarrow.parquet.write_table(pyarrow.table(columns), file := io.BytesIO())
    return file.getvalue()


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        (b"clips/000.mp4\n", {}),
        (b"path;n\r\nclips/000.mp4;1\r\n", {"n": "1"}),
        (b'{"path": "clips/000.mp4", "n": 1}', {"n": 1}),
        pytest.param(parquet_of(path=["clips/000.mp4"], n=[1]), {"n": 1}, id="Parquet"),
    ],
)
def test_standard_input(server, monkeypatch, text, columns):
    make_clips("a")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text)))
    assert caption("-", server, "--keep-columns=*") == 0
    assert captioned() == ["a"]
    assert read_lines()[0]["columns"] == {"path": "clips/000.mp4"} | columns


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["m.csv"], "src, prompt, Score. Name the clips' one with --path-column"),
        (["m.csv", "--path-column=source"], "a column 'source'. Its columns are Video"),
        (["m.csv", *COLUMNS, "--keep-columns=scor"], "has a column 'scor'"),
        (["m.parquet"], "m.parquet cannot be read as Parquet"),
    ],
)
def test_a_missing_column_is_named(server, capsys, arguments, message):
    for name in ("m.csv", "m.parquet"):
        Path(name).write_bytes(CSV)
    assert caption(*arguments, server) == 2
    assert message in capsys.readouterr().err
