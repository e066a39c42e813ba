# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
import os
from pathlib import Path

import pytest

from tests.entrypoints.launchers.harness import events, read_lines

from ..web import write_shard
from .harness import caption, captioned


@pytest.mark.parametrize("flags", [[], ["--send-paths"]])
def test_shards_are_read_in_place_and_resumed(server, flags):
    long = f"deep.er/{'x' * 120}"
    big = "big".ljust(2_000_001, "!")
    write_shard("s-09.tar", {"./a.json": '{"n": 1}', "./a.mp4": "one", "./a.txt": "A"})
    write_shard("s-10.tar", {f"{long}.mp4": big, "c.json": "{", "c.MP4": "two"})
    for _ in range(2):
        assert caption("s-{09..10}.tar", server, *flags) == 0
    assert (captioned(), len(events("clip"))) == ([big, "one", "two"], 3)
    assert events("clip")[0]["scheme"] == ("file" if flags else "data")
    paths = {os.path.relpath(line["path"]) for line in read_lines()}
    assert paths == {"s-09.tar/a.mp4", f"s-10.tar/{long}.mp4", "s-10.tar/c.MP4"}


def test_a_samples_other_files_are_its_columns(server, capsys):
    files = {"a.json": '{"n": 1, "id": 9}', "a.mp4": "one", "a.txt": "A cat\n"}
    shard = write_shard("s.tar", files | {"b.json": "{", "b.mp4": "two"})
    options = ("--id-column=__key__", "--keep-columns=n", "--prompt-template={txt}?")
    assert caption(shard, server, *options) == 1
    failed, done = read_lines()
    assert (done["id"], done["caption"], done["columns"]) == (
        "a",
        "A cat? one",
        {"n": 1},
    )
    assert "JSON beside it cannot be read" in failed["error"]
    assert caption(shard, server, "--keep-columns=m") == 2
    assert "no sample has a column 'm'" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda data: data[:1024], "cut short at byte 1024"),
        (lambda data: data[:1600], "unexpected end of data"),
        (lambda data: data[:1024] + b"?" + data[1025:], "damaged"),
    ],
)
def test_a_damaged_shard_is_not_taken_for_a_short_one(server, capsys, spoil, message):
    shard = Path(write_shard("s.tar", {"a.mp4": "one", "b.mp4": "two" * 99}))
    shard.write_bytes(spoil(shard.read_bytes()))
    assert caption(shard, server) == 2
    assert message in capsys.readouterr().err


def test_a_shards_output_is_a_manifest(server):
    assert caption(write_shard("s.tar", {"a.mp4": "one", "b.mp4": "two"}), server) == 0
    assert caption(Path("out.jsonl").rename("old.jsonl"), server, "--prompt=New?") == 0
    assert captioned() == ["New? one", "New? two"]
