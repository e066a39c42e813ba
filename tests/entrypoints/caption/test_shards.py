# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Each clip of a WebDataset shard gets its own sample's texts."""

import os
import tarfile
from pathlib import Path

import pytest

from vllm.entrypoints.caption.inputs.columns import ColumnChoices
from vllm.entrypoints.caption.inputs.finder import ClipFinder
from vllm.entrypoints.caption.storage.files import open_clip

from .web import site, write_shard  # noqa: F401

# ruff: noqa: F811


def find(given, *keep):
    return list(ClipFinder(Path("out"), ColumnChoices(keep=keep)).find(given))


def content(clip):
    with open_clip(clip) as source:
        return bytes(source).decode()


@pytest.mark.parametrize(
    ("members", "texts"),
    [
        ("2.txt 1.mp4 3.mp4 2.mp4 1.txt", ["1.txt", None, "2.txt"]),
        ("._1.mp4 1.mp4 ._1.txt 1.txt __MACOSX/._1.mp4", ["1.txt"]),
        ("a.MP4 a.TXT B.mp4 b.Txt", ["a.TXT", "b.Txt"]),
        ("aB.mp4 Ab.mp4 ab.mp4 Ab.txt aB.txt", ["aB.txt", "Ab.txt", None]),
        ("b.mp4 b.txt b.v2.mp4 b.v2.txt b.v3.mp4", ["b.txt", "b.v2.txt", None]),
        ("x.mp4 x.depth.mp4 x.txt", ["x.txt", "x.txt"]),
        ("x.front.mp4 x.rear.mp4 x.rear.txt x.txt", ["x.txt", "x.rear.txt"]),
        ("a.b/1.mp4 a.c/1.txt ./a.b/1.txt", ["./a.b/1.txt"]),
    ],
)
def test_texts_are_found_wherever_they_lie(members, texts):
    write_shard("s.tar", {name: name for name in members.split()})
    assert [clip.columns["txt"] for clip in find("s.tar", "txt")] == texts


def test_a_key_keeps_its_dots_only_where_they_tell_samples_apart():
    stems = ("b", "b.v2", "c. 1990")
    write_shard(
        "s.tar", {f"{stem}.{part}": "x" for stem in stems for part in ("mp4", "txt")}
    )
    assert [c.columns["__key__"] for c in find("s.tar", "__key__")] == [
        "b",
        "b.v2",
        "c",
    ]


def test_the_last_of_two_members_counts_and_links_are_followed():
    write_shard("s.tar", [("a.mp4", "old"), ("a.json", '{"n": 1, "m": 1}')])
    with tarfile.open("s.tar", "a") as tar:
        for name, kind in [
            ("hard.mp4", tarfile.LNKTYPE),
            ("soft.mp4", tarfile.SYMTYPE),
        ]:
            link = tarfile.TarInfo(name)
            link.type, link.linkname = kind, "a.mp4"
            tar.addfile(link)
        for name, text in [("./a.mp4", "new"), ("a.json", '{"n": 2}')]:
            Path("member").write_text(text)
            tar.add("member", name)
    clips = find("s.tar", "*")
    assert list(map(content, clips)) == ["new", "old", "new"]
    assert clips[0].columns == {"__key__": "a", "n": 2}


@pytest.mark.parametrize("is_remote", [False, True])
def test_a_manifest_may_name_members(site, is_remote):
    Path("folder.tar").mkdir()
    Path("folder.tar/c.mp4").write_text("three")
    write_shard("folder.tar/s.tar", {"a #.mp4": "one", "d/b.mp4": "two"})
    folder = f"{site.url}/folder.tar" if is_remote else os.path.abspath("folder.tar")
    paths = [clip.path for clip in find(f"{folder}/s.tar")] + [f"{folder}/c.mp4"]
    Path("m.txt").write_text("\n".join(paths))
    assert list(map(content, find("m.txt"))) == ["one", "two", "three"]
