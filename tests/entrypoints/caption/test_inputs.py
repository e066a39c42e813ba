# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
import os
import threading
from pathlib import Path

import msgspec
import pytest

from vllm.entrypoints.caption.inputs.finder import ClipFinder
from vllm.entrypoints.caption.job import CaptionError
from vllm.entrypoints.caption.job.clip import Clip
from vllm.entrypoints.caption.job.paths import local_file


def touch(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).touch()


def find(*inputs):
    finder = ClipFinder(Path("out.jsonl"))
    clips = (clip for given in inputs for clip in finder.find(given))
    return list({c.id: msgspec.structs.replace(c, row=None) for c in clips}.values())


def names(*inputs):
    return [os.path.relpath(local_file(clip.path)) for clip in find(*inputs)]


def test_a_folder_is_searched_through_links_but_not_loops():
    touch("a/1.MP4", "a/b.mp4/2.WebM", "a/.3.mov", "a/._1.MP4", "a/1.txt", "far/4.ts")
    os.symlink("../far", "a/link")
    os.symlink("..", "a/b.mp4/loop")
    assert names("a") == ["a/.3.mov", "a/1.MP4", "a/b.mp4/2.WebM", "a/link/4.ts"]


@pytest.mark.parametrize("inputs", [["a"], ["a/**/*.mp4"], ["a/*"], ["a/real", "a/b"]])
def test_bins_snapshots_and_second_ways_to_a_folder_are_skipped(inputs):
    copies = (".snapshot/daily/real", ".Trash-1000/files", "@eaDir", "$RECYCLE.BIN")
    touch("a/real/1.mp4", *(f"a/{folder}/1.mp4" for folder in copies))
    os.symlink("real", "a/b")
    os.symlink("real", "a/z")
    assert names(*inputs) == ["a/real/1.mp4"]
    assert names("a/.snapshot") == ["a/.snapshot/daily/real/1.mp4"]


def test_globs():
    touch("a/1.mp4", "a/1.txt", "a/b/2.mp4", "a/3.bin", "a/[1].mp4")
    assert names("a/**/?.mp4") == ["a/1.mp4", "a/b/2.mp4"]
    assert names("a/*") == ["a/1.mp4", "a/[1].mp4", "a/b/2.mp4"]
    assert names("a/*.bin") == ["a/3.bin"]
    assert names("a/[1].mp4") == ["a/[1].mp4"]


def test_one_file_named_in_many_ways_is_one_clip():
    touch("a/x y.mp4")
    file = Path("a/x y.mp4").absolute()
    found = find("a", "./a//x y.mp4", "a/../a/*.mp4", str(file), file.as_uri())
    assert found == [Clip(str(file), str(file))]


def test_dots_after_a_link_lead_where_the_kernel_leads():
    touch("far/x.mp4", "far/deep/other.mp4", "x.mp4")
    os.symlink("far/deep", "link")
    assert names("link/../x.mp4") == ["far/x.mp4"]


CSV = 'path,id,prompt\nv/é.mp4,007,"Say, ""hi""\nnow"\nv/b c.mp4,,\n'
JSONL = (
    '{"path": "v/é.mp4", "id": "007", "prompt": "Say, \\"hi\\"\\nnow"}\n\n"v/b c.mp4"'
)
SEMICOLONS = CSV.replace(",", ";").replace("Say;", "Say,")
TABS = SEMICOLONS.replace(";", "\t")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("m.csv", CSV),
        ("M.CSV", "sep=;\n" + SEMICOLONS + ";;\n"),
        ("m.txt", TABS),
        ("m.tsv", TABS.replace("v/", "v\\")),
        ("m.csv", "Clips,,\n,,\n" + CSV.replace("path,id,p", "File Name, ID ,P")),
        ("m.jsonl", JSONL),
    ],
)
def test_manifests(name, text, newline, encoding):
    touch("set/v/é.mp4", "set/v/b c.mp4")
    Path("set", name).write_text(text, encoding, newline=newline)
    first, second = (os.path.abspath(f"set/v/{n}.mp4") for n in ("é", "b c"))
    assert find(f"set/{name}") == [
        Clip("007", first, 'Say, "hi"\nnow'),
        Clip(second, second),
    ]


def test_a_text_manifest_keeps_odd_names_and_cleans_the_rest():
    odd = ["a,b.mp4", " a.mp4 ", "a\\b.mp4", '"q".mp4', "#1.mp4", "caf\udce9.mp4"]
    odd += ["é.mp4", "Ёж.mp4"]
    touch(*(f"set/{name}" for name in odd), "set/v/c.mp4", "here.mp4")
    lines = ["# A note", *odd, "", ' "v\\c.mp4" ', "here.mp4", "gone.mp4"]
    Path("set/m.txt").write_bytes(os.fsencode("\n".join(lines)))
    rest = ["set/v/c.mp4", "here.mp4", "set/gone.mp4"]
    assert names("set/m.txt") == [f"set/{name}" for name in odd] + rest


@pytest.mark.parametrize(
    "prompts",
    [
        ['"Hi" she said', "Plain"],
        ['"Never closed', "Plain"],
        ['"Opened here', "Between", 'and 5 ft 2"'],
    ],
)
def test_a_script_writes_quotes_into_a_tsv_as_they_are(prompts):
    rows = [f"{number}.mp4\t{prompt}\n" for number, prompt in enumerate(prompts)]
    Path("m.tsv").write_text("path\tprompt\n" + "".join(rows))
    assert [clip.prompt for clip in find("m.tsv")] == prompts


def test_webvid_is_read():
    url = "https://videos.example/1.mp4"
    header = "videoid,contentUrl,duration,page_dir,name"
    Path("m.csv").write_text(f'{header}\n1,{url},PT00H00M11S,a_b,"A dog, running"\n')
    assert find("m.csv") == [Clip(url, url)]


@pytest.mark.parametrize("manifest", ["set/m.txt", "link/../set/m.txt"])
def test_a_listed_path_is_spelled_as_if_it_were_named(manifest):
    touch("set/far/a.mp4", "set/here/b.mp4", "here/b.mp4", "here/c.mp4", "x/x")
    os.symlink("x", "link")
    os.symlink("far", "set/near")
    listed = ["far/a.mp4", "near/a.mp4", "./far//a.mp4", "here/b.mp4"]
    Path("set/m.txt").write_text("\n".join([*listed, "here/c.mp4"]))
    named = [f"{os.path.dirname(manifest)}/{name}" for name in listed]
    assert find(manifest) == find(*named, "here/c.mp4")


def test_paths_from_the_working_folder_do_not_each_ask_the_disk(monkeypatch):
    touch("clips/0.mp4", "lists/other")
    listed, asked = [f"clips/{number}.mp4" for number in range(100)], []
    Path("lists/m.txt").write_text("\n".join(listed))
    monkeypatch.setattr(
        os.path, "lexists", lambda p: asked.append(p) or Path(p).exists()
    )
    assert names("lists/m.txt") == listed
    assert len(asked) < 5


def test_a_pipe_is_a_manifest():
    os.mkfifo("pipe")
    url = "https://videos.example/a.mp4?x=1,2"
    threading.Thread(target=Path("pipe").write_text, args=[url], daemon=True).start()
    assert find("pipe") == [Clip(url, url)]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("m.csv", "a.mp4,video\nb.mp4,x", "line 1: several columns need a header"),
        ("m.csv", "a;b\n1;2", "line 2: .* has a path. Its columns are a, b"),
        ("m.csv", "path,prompt\na.mp4,One, two", "line 2: it has more cells"),
        ("m.csv", 'path,prompt\na.mp4,"One\nb.mp4,Two', "line 3: check the quotes"),
        ("m.jsonl", '{"src": "a.mp4"}', "line 1: .* Its columns are src"),
        ("m.csv", "path,Path\na.mp4,b.mp4", "two columns are called path"),
        ("m.csv", "path\n", "no videos found"),
        ("m.txt", "C:\\clips\\a.mp4", "line 1: .* on a Windows drive"),
        ("m.txt", "a\0.\0m\0p\0", "line 1: it is not text"),
        ("m.jsonl", '"a.mp4"\n{"path": ', "line 2: it is not JSON"),
        ("m.jsonl", '{"path": 5}', "line 1: its path is not text"),
        ("m.jsonl", '{"path": "a.mp4", "id": "\\ud800"}', "line 1: .* surrogate"),
        ("m.jsonl", '[{"path": "a.mp4"}]', "line 1: it is an array"),
        ("m.jsonl", '{"video": {"bytes": "AA"}}', "line 1: it holds a file"),
        ("m.csv.zip", "PK", "unpack this archive"),
        ("m.xlsx", "PK", "save this manifest as CSV"),
        ("out.jsonl", '"a.mp4"', "both an input and the output"),
    ],
)
def test_a_bad_manifest_is_refused_with_its_cause(name, text, message):
    Path(name).write_text(text)
    with pytest.raises(CaptionError, match=message):
        find(name)


@pytest.mark.parametrize(
    ("given", "message"),
    [("gone", "no such file"), ("a", "no videos found"), ("a/*.mp4", "no videos")],
)
def test_an_input_without_videos_is_refused(given, message):
    touch("a/notes.md")
    with pytest.raises(CaptionError, match=message):
        find(given)


def test_a_folder_of_tables_is_told_how_to_name_them():
    touch("a.mp4", "set/day=1/_SUCCESS")
    Path("set/day=1/part-0.jsonl").write_text('{"video": {"path": "a.mp4"}}')
    with pytest.raises(CaptionError, match="To read its .jsonl files") as refusal:
        find("set/")
    assert names(str(refusal.value).split("'")[1]) == ["a.mp4"]


def test_a_url_may_name_its_range():
    url = "https://videos.example/a.mp4"
    Path("m.txt").write_text(f"{url}#t=npt:1:00,70")
    for given in ("m.txt", f"{url}#t=60,70.0"):
        (clip,) = find(given)
        assert (clip.id, clip.path, clip.start) == (f"{url}#t=60,70", url, 60)
