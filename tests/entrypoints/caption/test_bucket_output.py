# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""An output in a bucket, over HTTP, with the faults that S3 has."""

import json
import os

import pytest

from tests.multimodal.sources.s3_server import bucket, s3_server  # noqa: F401
from vllm.entrypoints.caption.job import CaptionError
from vllm.entrypoints.caption.job.record import Record
from vllm.entrypoints.caption.outputs import bucket_output, bucket_parts
from vllm.entrypoints.caption.outputs.bucket_output import BucketOutput
from vllm.entrypoints.caption.storage import buckets
from vllm.entrypoints.caption.storage.bucket_paths import BucketPath

from .fake_s3 import in_turn, s3  # noqa: F401
from .samples import JOB, VERSION_1

# ruff: noqa: F811

PLACE = BucketPath("s3://b/out.jsonl")


def record(name, **fields):
    return Record(**{"id": name, "path": name, "caption": "A"} | JOB | fields)


def started(*names, fits=lambda line: True):
    """A run that has sent a part for each name."""
    output = BucketOutput(PLACE)
    output.recover(fits)
    output.mend()
    for name in names:
        output.append(record(name))
        output.send()
    return output


def ids(s3):
    assert list(s3.objects) == ["out.jsonl"]
    return [json.loads(line)["id"] for line in s3.objects["out.jsonl"].splitlines()]


@pytest.mark.parametrize("key", [".parts/", "out.jsonl"])
@pytest.mark.parametrize("faults", [["lose"], ["drop"], [409], [412], [503, 500, 429]])
def test_a_failed_write_is_repeated_and_a_lost_reply_is_no_other_run(s3, key, faults):
    output = started("a")
    s3.fault = in_turn(*[None] * (key == "out.jsonl"), *faults, method="PUT", key=key)
    output.append(record("b"))
    output.close()
    assert ids(s3) == ["a", "b"] and not s3.fault.left


def test_a_write_that_arrives_late_replaces_nothing(s3, monkeypatch):
    first = started("a")

    def meanwhile(method, key):
        if (method, key) == ("PUT", "out.jsonl"):
            s3.fault = in_turn()
            monkeypatch.setenv("VLLM_CACHE_ROOT", os.path.abspath("other"))
            started("b").close()

    s3.fault = meanwhile
    with pytest.raises(CaptionError, match="Another run is writing"):
        first.close()
    assert ids(s3) == ["a", "b"]


@pytest.mark.parametrize("fits", [True, False])
def test_an_overtaken_runs_lines_wait_for_the_next_run(s3, monkeypatch, capsys, fits):
    first = started("a")
    with monkeypatch.context() as elsewhere:
        elsewhere.setenv("VLLM_CACHE_ROOT", os.path.abspath("other"))
        started("b").close()
    first.append(record("late"))
    with pytest.raises(CaptionError, match="Another run is writing.*\n.*lines are in"):
        first.close()
    started(fits=lambda line: fits or line.id != "late").close()
    assert ids(s3) == ["a", "b", "late"][: 2 + fits]
    assert ("lines of another job" in capsys.readouterr().err) != fits
    assert len(list(PLACE.local.parent.iterdir())) == (not fits)


def test_a_signal_does_not_wait_for_the_bucket(s3):
    with pytest.raises(CaptionError, match="lines are in"), started() as output:
        output.append(record("a"))
        s3.fault = lambda *_: 503
        raise SystemExit(130)
    s3.fault = in_turn()
    started().close()
    assert ids(s3) == ["a"]


@pytest.mark.parametrize("limit", ["_QUICK_BYTES", "_MOST_CONDITIONAL_BYTES"])
def test_a_large_output_is_joined_too(bucket, monkeypatch, tmp_path, limit):
    monkeypatch.setattr(buckets if hasattr(buckets, limit) else bucket_parts, limit, 1)
    monkeypatch.setattr(bucket_parts, "_CHUNK_BYTES", 100)
    monkeypatch.setattr(buckets, "_PATIENCE_SECONDS", 0)
    monkeypatch.setenv("VLLM_CACHE_ROOT", str(tmp_path))
    place = BucketPath(f"{bucket}/out.jsonl")
    for name in "ab":
        with BucketOutput(place) as output:
            output.mend()
            output.append(record(name))
    with bucket_output.reading(place) as stored:
        assert [line.id for line in stored.records()] == ["a", "b"]


def test_parts_without_a_generation_are_read(s3):
    """As 0.35.0+media.9 left them: one joined already, two that follow, one unsent."""
    lines = VERSION_1.read_bytes().splitlines(keepends=True)
    s3.objects["out.jsonl"] = lines[0]
    for count in range(3):
        s3.objects[f"out.jsonl.parts/{len(b''.join(lines[:count])):015}"] = lines[count]
    PLACE.local.parent.mkdir(parents=True)
    PLACE.local.write_bytes(b"".join(lines) + b'{"format_ver')
    with bucket_output.reading(PLACE) as output:
        assert [line.to_line() for line in output.records()] == lines[:3]
    started().close()
    assert s3.objects == {"out.jsonl": VERSION_1.read_bytes()}


@pytest.mark.parametrize("tail", [0, -1, -9])
def test_a_torn_end_is_mended(s3, tail):
    whole = record("a").to_line() + record("b").to_line()
    s3.objects["out.jsonl"] = whole[: tail or None]
    started("c").close()
    assert ids(s3) == (["a", "c"] if tail == -9 else ["a", "b", "c"])


def test_an_output_too_large_for_a_condition_is_checked_at_the_last(
    bucket, monkeypatch, tmp_path
):
    monkeypatch.setattr(bucket_parts, "_MOST_CONDITIONAL_BYTES", 1)
    monkeypatch.setenv("VLLM_CACHE_ROOT", str(tmp_path))
    output = BucketOutput(BucketPath(f"{bucket}/out.jsonl"))
    output.mend()
    output.append(record("a"))
    output.send()
    store, check = output._bucket.store, output._stored._check

    def overtaken_after_the_first():
        check()
        store.put("out.jsonl", record("b").to_line())

    monkeypatch.setattr(output._stored, "_check", overtaken_after_the_first)
    with pytest.raises(CaptionError, match="Another run is writing"):
        output.close()
    assert bytes(store.get("out.jsonl").bytes()) == record("b").to_line()
