# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
import json
import os
import shutil
from pathlib import Path

import pytest

from tests.entrypoints.launchers.harness import events, make_clips, until
from tests.multimodal.sources.s3_server import bucket, s3_server  # noqa: F401
from vllm.entrypoints.caption.job.record import Record
from vllm.entrypoints.caption.outputs import bucket_output
from vllm.entrypoints.caption.storage.bucket_paths import BucketPath
from vllm.multimodal.sources import storage

from .harness import caption

# ruff: noqa: F811


@pytest.fixture
def out(bucket, monkeypatch):
    monkeypatch.setenv("VLLM_CACHE_ROOT", os.path.abspath("cache"))
    monkeypatch.setattr(bucket_output, "_SECONDS_BETWEEN_PARTS", 0.02)
    return f"{bucket}/a/out.jsonl"


def stored(url):
    store, _ = storage.store_and_key(url)
    keys = [item["path"] for page in store.list() for item in page]
    return {key: bytes(store.get(key).bytes()) for key in keys}


def ids(url):
    lines = stored(url)["a/out.jsonl"].splitlines()
    return sorted(os.path.basename(json.loads(line)["id"]) for line in lines)


def record(name):
    path = os.path.abspath(f"clips/{name}")
    job = {"model": "fake/model", "prompt": "Describe this video."}
    return Record(id=path, path=path, caption="a", prompt_source="command", **job)


def started(url, *names):
    """A run that has sent a part for each name."""
    output = bucket_output.BucketOutput(BucketPath(url))
    output.mend()
    for name in names:
        output.append(record(name))
        until(lambda: output._stored.size == output._size())
    return output


def kill(output):
    output._closed.set()
    with output._sending:
        output._file.close()


def test_a_job_resumes_retries_and_exports_in_a_bucket(out, bucket, server):
    make_clips("a", "bad 1")
    assert caption("clips", server, "-o", out) == 1
    Path("mended").touch()
    assert caption("clips", server, "-o", out, "--retry-failed") == 0
    assert (ids(out), len(events("clip"))) == (["000.mp4", "001.mp4"], 3)
    assert (
        caption("-o", out, f"--export={bucket}/b.csv", f"--export={bucket}/b.vtt") == 0
    )
    assert list(stored(out)) == ["a/out.jsonl", "b.csv", "b/000.vtt", "b/001.vtt"]
    assert b"Describe this video. bad 1" in stored(out)["b.csv"]
    assert not Path("s3:").exists() and not BucketPath(out).local.exists()


@pytest.mark.parametrize(("lost", "asked"), [(None, 1), ("disk", 2), ("output", 4)])
def test_a_killed_run_goes_on(out, server, lost, asked):
    make_clips(*"abcd")
    output = started(out, "000.mp4", "001.mp4")
    kill(output)
    with BucketPath(out).local.open("ab") as copy:
        copy.write(record("002.mp4").to_line() + record("003.mp4").to_line()[:30])
    assert caption("-o", out, "--export=a.csv") == 0
    assert len(Path("a.csv").read_text().splitlines()) == 3
    if lost == "disk":
        shutil.rmtree("cache")
    elif lost == "output":
        storage.store_and_key(out)[0].delete("a/out.jsonl")
    assert caption("clips", server, "-o", out) == 0
    assert ids(out) == [f"00{number}.mp4" for number in range(4)]
    assert (list(stored(out)), len(events("clip"))) == (["a/out.jsonl"], asked)


def test_parts_that_outlive_their_joining_are_not_read_twice(out, server):
    output = started(out, "000.mp4", "001.mp4")
    parts = {key: part for key, part in stored(out).items() if ".parts/" in key}
    output.close()
    for key, part in parts.items():
        storage.store_and_key(out)[0].put(key, part)
    assert len(parts) == 2 and caption(make_clips(*"ab"), server, "-o", out) == 0
    assert (ids(out), list(stored(out))) == (["000.mp4", "001.mp4"], ["a/out.jsonl"])


def test_another_object_is_left_as_it_is(out, server, capsys):
    storage.store_and_key(out)[0].put("a/out.jsonl", b"My notes")
    assert caption(make_clips("a"), server, "-o", out) == 2
    assert f"{out}, line 1: it is not JSON" in capsys.readouterr().err
    assert stored(out) == {"a/out.jsonl": b"My notes"}


@pytest.mark.parametrize(
    "name",
    ["https://host/a.jsonl?sig=secret", "s3://me:secret@b/a", "s3://b", "s3://b/a/"],
)
def test_a_url_that_cannot_be_written_is_refused(name, capsys):
    with pytest.raises(SystemExit):
        caption("a.mp4", "-o", name)
    said = capsys.readouterr().err
    assert "such as s3://bucket/name" in said and "secret" not in said
