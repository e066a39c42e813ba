# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
import boto3
import pytest

from vllm.multimodal.sources.storage import StorageUrl, store_and_key

from .s3_server import bucket, s3_server  # noqa: F401


def test_a_url_names_the_object_that_other_tools_see(bucket):  # noqa: F811
    name, key = bucket.removeprefix("s3://"), "a b/50%+é#1?.mp4"
    boto3.Session().client("s3").put_object(Bucket=name, Key=key, Body=b"clip")
    store, found = store_and_key(f"{StorageUrl('s3', name, key)}#t=1,2")
    assert found == key
    assert store.get(found).bytes() == b"clip"
    assert [entry["path"] for entry in store.list("a b").collect()] == [key]


@pytest.mark.parametrize(
    "url",
    ["s3://", "s3://me:secret@b/k", "az://c/k?sig=secret", "http://b/k", "s3://b//k"]
    + ["s3://b/a/../k", "s3://b/a/%2e%2e/k", "s3://b/a%2F..%2Fk"],
)
def test_a_bad_url_is_refused_without_being_quoted(url):
    with pytest.raises(ValueError, match="A storage URL") as caught:
        StorageUrl.parse(url)
    assert "secret" not in str(caught.value)


def test_a_prefix_covers_whole_names():
    place = StorageUrl.parse("s3://clips/2024/a.mp4")
    covering = ["s3://", "s3://clips", "s3://clips/2024/", "s3://clips/2024/a.mp4"]
    others = ["gs://", "gs://clips", "s3://clip", "s3://clips/202", "s3://clips/2024/a"]
    assert [p for p in covering + others if place.is_under(p)] == covering
