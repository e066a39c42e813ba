# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
import pytest

from vllm.entrypoints.caption.job import CaptionError
from vllm.entrypoints.caption.job.clip import Clip
from vllm.entrypoints.caption.storage import buckets
from vllm.entrypoints.caption.storage.bucket_folders import is_object, objects_under
from vllm.entrypoints.caption.storage.bucket_paths import BucketPath
from vllm.entrypoints.caption.storage.buckets import Bucket
from vllm.entrypoints.caption.storage.files import writing
from vllm.entrypoints.caption.storage.versions import Versions

from .fake_s3 import in_turn, s3  # noqa: F401

# ruff: noqa: F811


def names(folder):
    return [name for name, _ in objects_under(folder)]


@pytest.mark.parametrize("odd", ["/x", "logs//run.txt", "./a", "Icon\t", "z/../a"])
def test_an_odd_key_hides_no_other(s3, odd):
    wanted = sorted([odd, *(f"{number:04}.mp4" for number in range(1500)), "zz.mp4"])
    s3.objects |= {f"clips/{name}": b"x" for name in wanted} | {"clips2/a": b"x"}
    listed = dict(objects_under("s3://b/clips"))
    assert names("s3://b/clips") == wanted
    assert listed["zz.mp4"] == Versions().of(Clip("", "s3://b/clips/zz.mp4"))


def test_a_folder_needs_no_slash_under_a_policy_for_itself(s3):
    s3.objects["clips/a.mp4"] = b"x"
    s3.fault = lambda method, key: method == "HEAD" and "clips/" not in key and 403
    assert not is_object("s3://b/clips") and is_object("s3://b/clips/a.mp4")
    with pytest.raises(CaptionError, match="access is denied"):
        is_object("s3://b/other.mp4")


def test_a_listing_goes_on_after_an_outage(s3):
    wanted = [f"{number:04}" for number in range(2500)]
    s3.objects |= dict.fromkeys(wanted, b"x")
    s3.fault = in_turn(503, 429, None, None, "drop", 500)
    assert names("s3://b") == wanted and not s3.fault.left


@pytest.mark.parametrize(
    ("fault", "is_waited_for"), [(503, True), (400, False), ("drop", False)]
)
def test_only_an_outage_is_waited_for_and_not_for_ever(
    s3, monkeypatch, fault, is_waited_for
):
    monkeypatch.setattr(buckets, "_PATIENCE_SECONDS", 0.1)
    bucket = Bucket("s3://b/a")  # It asks for the region.
    s3.fault = in_turn(*[fault] * 100)
    with pytest.raises(CaptionError, match="Cannot read s3://b/a"):
        bucket.head()
    assert (len(s3.fault.left) < 99) == is_waited_for


def test_a_file_is_written_after_an_outage(s3):
    s3.fault = in_turn(503, 503, method="PUT")
    with writing(BucketPath("s3://b/a.csv")) as file:
        file.write(b"whole")
    assert s3.objects == {"a.csv": b"whole"}
