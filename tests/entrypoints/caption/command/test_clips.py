# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""`--export-clips` and `--where`, read back with `datasets` and `webdataset`."""

import json
import os
import shutil
from pathlib import Path

import pyarrow.parquet
import pytest
import webdataset

from tests.entrypoints.launchers.harness import make_clips
from tests.multimodal.sources.recordings import combined, recording, seen
from vllm.entrypoints.caption.job.clip import Clip
from vllm.entrypoints.caption.storage.versions import Versions

from ..fake_s3 import in_turn, s3  # noqa: F401
from ..samples import OUT, store
from ..test_cutting import pictures
from ..web import site, write_shard  # noqa: F401
from .harness import caption

# ruff: noqa: F811

FOLDER, SHARDS = "--export-clips=set", "--export-clips=set/part-%02d.tar"
IN_TWOS = SHARDS, "--clips-per-shard=2"


def film(name="test_drive.v2.mp4", first=0):
    Path(name).write_bytes(recording("mp4", first, 5))
    return os.path.abspath(name)


def version_of(path):
    version = Versions().of(clip := Clip(path, path))
    return str(version._replace(sample=Versions().sample(clip, version.size)))


def piece(path, start, **more):
    """The line of one second, which its caption and its labels name."""
    line = {"id": f"{path}#t={start}", "path": path, "start": start, "end": start + 1}
    return line | {"caption": f"Second {start}", "labels": {"n": start}} | more


def second_in(clip):
    """The one that it shows, from its first tenth to its last."""
    if isinstance(data := clip, bytes):
        (clip := Path("member.mp4")).write_bytes(data)
    times = seen(pictures(str(clip)))
    assert times == [round(times[0] + tenth / 10, 1) for tenth in range(10)]
    return times[0]


def table(folder="set"):
    return pyarrow.parquet.read_table(f"{folder}/metadata.parquet").to_pylist()


def shards():
    names = sorted(map(str, Path("set").glob("*.tar")))
    assert names == [f"set/part-{number:02}.tar" for number in range(len(names))]
    read = (webdataset.WebDataset(n, shardshuffle=False) for n in names)
    return [list(samples) for samples in read]


def labels_in_shards():
    return [[json.loads(s["json"])["labels"]["n"] for s in shard] for shard in shards()]


def files():
    return {
        f.name: (f.stat().st_ino, f.stat().st_mtime_ns) for f in Path("set").iterdir()
    }


def load_with_datasets(monkeypatch):
    import datasets

    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
    splits = datasets.load_dataset("videofolder", data_dir="set", cache_dir="cache")
    assert list(splits) == ["train"]
    return list(splits["train"])


def shown_by(decoder):
    return seen(decoder[:].permute(0, 2, 3, 1))


def test_datasets_loads_a_clip_for_each_captioned_piece(monkeypatch, capsys):
    path = film()
    own = {"facts": {"height": 48}, "columns": {"old_file_name": "a.avi"}}
    store(
        piece(path, 1, **own),
        piece(path, 2.5) | {"path": film("other.mp4", 10)},
        piece(path, 0, caption=None, error="Bad"),
        piece(path, 2, caption=None, error="Black", skipped="black"),
        piece(path, 3, summarizes=2),
        piece(path, 4, camera="door"),
        piece(path, 0.5, media="audio"),
    )
    assert caption(FOLDER) == 0
    assert "Clips: set (1 copied, 1 encoded)" in capsys.readouterr().err
    first, second = load_with_datasets(monkeypatch)
    assert shown_by(first["video"]) == [n / 10 for n in range(10, 20)]
    assert shown_by(second["video"]) == [n / 10 for n in range(125, 135)]
    names = "caption", "labels.n", "facts.height", "columns.old_file_name_", "start"
    assert [first[name] for name in names] == ["Second 1", 1, 48, "a.avi", 1]


def test_a_piece_is_one_sample_with_all_its_answers_and_cameras(monkeypatch):
    Path("both.mkv").write_bytes(
        combined("mkv", *(recording("mp4", n) for n in (0, 7)))
    )
    url = Path("both.mkv").absolute().as_uri()
    views = {"Front": f"{url}#track=0", "rear/test": f"{url}#track=2"}
    store(
        *(
            piece(views["Front"], start, views=views, question=name, labels=labels)
            | {"id": f"row{start}#q={name}", "caption": name}
            for name, labels in (("text", None), ("check", {"safe": True}))
            for start in (0, 1)
        ),
        piece(film(), 3, labels={"safe": True}),
    )
    where = "--where=labels.safe AND start > 0"
    assert caption(FOLDER, where) == 0
    row, plain = load_with_datasets(monkeypatch)
    cameras = "video", "video.Front", "video.rear/test"
    assert [shown_by(row[name])[0] for name in cameras] == [1, 1, 8]
    assert (row["id"], row["answers.text.caption"]) == ("row1", "text")
    assert row["answers.check.labels.safe"] and shown_by(plain["video"])[0] == 3
    assert caption(SHARDS, where) == 0
    [[sample, _]] = shards()
    assert [second_in(sample[n]) for n in ("front.mp4", "rear_test.mp4")] == [1, 8]
    assert json.loads(sample["json"])["answers"]["check"]["labels"] == {"safe": True}


def test_each_camera_has_its_own_clock_and_version(capsys):
    views = {"front": film("front.mp4"), "rear": film("rear.mp4", 10)}
    own = {
        "view_offsets": {"rear": 2},
        "view_versions": {"rear": version_of(views["rear"])},
    }
    store(piece(views["front"], 1, views=views, **own))
    assert caption(SHARDS) == 0
    [[sample]] = shards()
    assert [second_in(sample[f"{name}.mp4"]) for name in views] == [1, 13]
    film("rear.mp4", 7)
    assert caption("--export-clips=anew") == 1
    assert "has changed" in capsys.readouterr().err and not Path("anew").exists()


def test_a_folder_gains_only_what_it_lacks(capsys):
    path = film()
    store(piece(path, 0), piece(path, 1))
    assert caption(FOLDER) == 0
    lost, kept = (row["file_name"] for row in table())
    before = files()[kept]
    Path("set", lost).unlink()
    store(piece(path, 0), piece(path, 1, caption="Better"), piece(path, 2))
    assert caption(FOLDER) == 0
    assert "(2 copied, 1 there already)" in capsys.readouterr().err
    assert [second_in(f"set/{row['file_name']}") for row in table()] == [0, 1, 2]
    assert (files()[kept], table()[1]["caption"]) == (before, "Better")
    assert caption(FOLDER, "--where=labels.n = 2") == 0
    assert "2 earlier clips stay" in capsys.readouterr().err
    assert (len(table()), len(files())) == (1, 4)


def test_shards_are_kept_added_to_and_packed_again_without_their_sources():
    path = film()
    lines = [piece(path, start) for start in range(5)]
    store(*lines[:3])
    assert caption(*IN_TWOS) == 0
    before = files()
    store(*lines)
    assert caption(*IN_TWOS) == 0
    assert labels_in_shards() == [[0, 1], [2], [3, 4]]
    assert before.items() < files().items()

    os.remove(path)
    store(*lines[:4], piece(path, 4, caption="Anew"))
    assert caption(*IN_TWOS, "--where=labels.n != 2") == 0
    assert files()["part-00.tar"] == before["part-00.tar"]
    assert [[(s["txt"], second_in(s["mp4"])) for s in shard] for shard in shards()] == [
        [(b"Second 0", 0), (b"Second 1", 1)],
        [(b"Second 3", 3), (b"Anew", 4)],
    ]
    assert caption(SHARDS, "--where=labels.n IN (1, 3, 4)") == 0
    assert labels_in_shards() == [[1, 3, 4]]


def test_a_lost_shard_is_made_again_and_the_shards_are_an_input():
    path = film()
    store(*(piece(path, start) for start in range(5)))
    assert caption(*IN_TWOS) == 0
    Path("set/part-01.tar").unlink()
    assert caption(*IN_TWOS) == 0
    assert labels_in_shards() == [[0, 1], [4, 2], [3]]
    assert caption("set/part-00.tar", "-o", "again.jsonl", "--dry-run") == 0


@pytest.mark.parametrize("option", [FOLDER, SHARDS])
def test_a_file_that_has_changed_or_gone_fails_only_its_own_clips(option, capsys):
    paths = [film(f"{name}.mp4") for name in ("touched", "changed", "gone")]
    store(*(piece(path, 1, file_version=version_of(path)) for path in paths))
    os.utime(paths[0], (1, 1))
    data, status = Path(paths[1]).read_bytes(), os.stat(paths[1])
    Path(paths[1]).write_bytes(data[:100] + b"other" + data[105:])
    os.utime(paths[1], ns=(status.st_atime_ns, status.st_mtime_ns))
    os.rename(paths[2], "away")
    assert caption(option) == 1
    said = capsys.readouterr().err
    assert "changed.mp4#t=1: The file has changed since it was captioned" in said
    assert "gone.mp4#t=1: No such file" in said and "(1 copied, 2 failed)" in said
    os.rename("away", paths[2])
    assert caption(option) == 1
    assert "(1 copied, 1 there already, 1 failed)" in capsys.readouterr().err


def test_a_file_that_was_captioned_anew_gets_a_new_clip():
    for first in (0, 10):
        store(piece(path := film(first=first), 1, file_version=version_of(path)))
        assert caption(FOLDER) == caption(SHARDS) == 0
        [row], [[sample]] = table(), shards()
        assert second_in(f"set/{row['file_name']}") == first + 1
        assert second_in(sample["mp4"]) == first + 1


def test_sources_may_lie_in_shards_and_buckets_and_on_the_web(s3, site):
    write_shard("in.tar", {"a.txt": "x", "b.mp4": recording("mp4", 0, 5)})
    s3.objects["a b.mp4"] = recording("mp4", 10, 5)
    film("web.mp4", 7)
    paths = os.path.abspath("in.tar/b.mp4"), "s3://b/a b.mp4", f"{site.url}/web.mp4"
    store(*(piece(path, 1) for path in paths))
    assert caption(FOLDER) == 0
    assert [second_in(f"set/{row['file_name']}") for row in table()] == [1, 11, 8]


@pytest.mark.parametrize("place", ["s3://b/set/", "s3://b/set/part-%02d.tar"])
def test_an_export_to_a_bucket_goes_on_from_another_machine(s3, place, capsys):
    path = film()
    store(*(piece(path, start) for start in range(3)))
    options = f"--export-clips={place}", "--clips-per-shard=1"
    s3.fault = in_turn(None, 403, method="PUT")
    assert caption(*options) == 2
    for count in (3, 4):
        store(*(piece(path, start) for start in range(count)))
        Path(f"{OUT}.exports").unlink(missing_ok=True)
        assert caption(*options) == 0
    assert "(1 copied, 3 there already)" in capsys.readouterr().err
    assert caption(*options, "--where=start != 1") == 0
    Path("set").mkdir()
    for key, data in s3.objects.items():
        Path(key).write_bytes(data)
    if place.endswith("/"):
        clips = [f"set/{row['file_name']}" for row in table()]
    else:
        clips = [sample["mp4"] for [sample] in shards()]
    assert list(map(second_in, clips)) == [0, 2, 3]


@pytest.mark.parametrize(
    ("option", "name"), [(FOLDER, "metadata.parquet"), (SHARDS, "part-00.tar")]
)
def test_nobody_elses_file_is_replaced(option, name, server, capsys):
    store(piece(film(), 0))
    assert caption(option) == 0
    shutil.move(OUT, "first.jsonl")
    Path(f"{OUT}.exports").unlink()
    for content in (Path("set", name).read_bytes(), b"Mine"):
        Path("set", name).write_bytes(content)
        assert caption(make_clips("a"), server, option) == 2
        assert "was not written from this output" in capsys.readouterr().err
        assert (Path("set", name).read_bytes(), OUT.read_text()) == (content, "")


def test_a_shard_with_other_captions_is_not_replaced(capsys):
    store(piece(path := film(), 0), piece(path, 1))
    assert caption(SHARDS) == 0
    shard = Path("set/part-00.tar")
    shard.write_bytes(edited := shard.read_bytes().replace(b"Second 0", b"My words"))
    assert caption(SHARDS, "--where=start = 0") == 2
    store(piece(path, 0), piece(path, 1, caption="By another model"))
    assert caption(SHARDS) == 2
    assert capsys.readouterr().err.count("or has been edited") == 2
    assert shard.read_bytes() == edited


def test_a_job_ends_with_the_exports_of_the_chosen_lines(start_server, monkeypatch):
    monkeypatch.setenv("FAKE_SECONDS", "0.01")
    for second in range(4):
        Path(f"{second}.mp4").write_bytes(recording("mp4", second, 1))
    Path("rows.csv").write_text("path,keep\n0.mp4,0\n1.mp4,1\n2.mp4,0\n3.mp4,1\n")
    job = "rows.csv", f"--server={start_server()[1]}", "--keep-columns=keep"
    exports = FOLDER, "--export=a.parquet", "--where=columns.keep = '1'"
    assert caption(*job, *exports) == 0
    Path(f"{OUT}.exports").unlink()
    assert caption(*job, *exports) == 0
    assert sorted(second_in(f"set/{row['file_name']}") for row in table()) == [1, 3]
    assert (
        pyarrow.parquet.read_table("a.parquet")["columns.keep"].to_pylist() == ["1"] * 2
    )


def test_subtitles_have_only_the_chosen_lines():
    store(*(piece("/a.mp4", start) for start in range(3)))
    assert caption("--export=a.vtt", "--where=labels.n = 1") == 0
    assert (
        Path("a.vtt").read_text() == "WEBVTT\n\n00:00:01.000 --> 00:00:02.000\nn: 1\n"
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([FOLDER, "--where=caption ="], "syntax error"),
        ([FOLDER, "--where=labels.mood = 'calm'"], "no line has the field labels.mood"),
        ([FOLDER, "--where=captoin = ''", "--dry-run"], "Did you mean caption?"),
        (["--where=true"], "--where chooses the lines for --export"),
        (["--export-clips=clips/set"], "lies in the input clips"),
        (["--export-clips=clips/000.mp4/%d.tar"], "Not a directory"),
        ([FOLDER, "-o", "-"], "-o cannot be -"),
    ],
)
def test_a_mistake_is_found_before_the_job_begins(arguments, message, capsys):
    assert caption(make_clips("a"), "--server=http://127.0.0.1:9", *arguments) == 2
    assert message in capsys.readouterr().err
    assert not Path("set").exists() and not (OUT.exists() and OUT.read_text())


@pytest.mark.parametrize("name", ["a.tar", "%d-%d.tar", "%05d/a.tar", "%d.tar.gz"])
def test_shards_need_a_number_in_their_name(name, capsys):
    with pytest.raises(SystemExit):
        caption(f"--export-clips={name}")
    assert "like shard-%05d.tar" in capsys.readouterr().err
